package outrigger

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"outrigger/internal/wire"
)

func TestARequestThatIsLeftUnreadWaitsForAsLongAsThePollIsAnswered(t *testing.T) {
	shorten(t, &silenceLimit, 2*time.Second)
	m := runningMock(t)
	var logs logBuffer
	client := newClient(t, Config{Address: m.path, Logger: logs.logger()})
	var outcomes []func() (Proof, error)
	var unread []mockRequest
	for _, start := range eachKind(client) {
		outcomes, unread = append(outcomes, start(testContext(t))), append(unread, m.next())
	}
	m.awaitPolls(int32(silenceLimit/pollPeriod) + 2)
	for index, request := range unread {
		request.prove()
		m.wantProof(outcomes[index]())
	}
	if len(m.requests) != 0 || logs.count("lost the daemon") != 0 {
		t.Errorf("%d were sent again, and the log is %s", len(m.requests), &logs)
	}
}

func TestGivingUpACallHangsUpInTheMiddleOfItsRequest(t *testing.T) {
	m := runningMock(t)
	for _, start := range eachKind(newClient(t, Config{Address: m.path})) {
		ctx, cancel := context.WithCancel(testContext(t))
		outcome, request := start(ctx), m.next()
		cancel()
		wantError(t, context.Canceled, "")(outcome())
		request.awaitHangUp()
	}
}

func TestAProofIsReturnedThoughItsDaemonExitsAtOnceAndThePollFails(t *testing.T) {
	m := absentMock(t)
	client := newClient(t, Config{Address: m.path, Grace: time.Hour})
	for range 5 {
		for _, start := range eachKind(client) {
			m.start()
			status(t, client)
			outcome := start(testContext(t))
			m.next().prove()
			m.exit()
			if _, err := client.Status(testContext(t)); !errors.Is(err, ErrUnavailable) {
				t.Fatal(err)
			}
			m.wantProof(outcome())
		}
	}
}

func TestADaemonThatCallsCannotReachHasNoRoomThoughThePollIsConnected(t *testing.T) {
	m := runningMock(t)
	client := newClient(t, Config{Address: m.path, Grace: time.Hour})
	status(t, client)
	if err := os.Rename(m.path, m.path+".moved"); err != nil {
		t.Fatal(err)
	}
	outcome := startCall(testContext(t), client.Snap, Snap{})
	awaitRoom(t, client, KindSnap, 0, "no such file")
	if err := os.Rename(m.path+".moved", m.path); err != nil {
		t.Fatal(err)
	}
	m.next().prove()
	m.wantProof(outcome())
}

func TestADaemonThatTurnsThePollAwayKeepsItsCalls(t *testing.T) {
	m := runningMock(t)
	client := newClient(t, Config{Address: m.path, Grace: -1})
	outcome, request := startCall(testContext(t), client.Snap, Snap{}), m.next()
	m.hangsUpOnPolls.Store(true)
	awaitRoom(t, client, KindSnap, 0, "lost the daemon")
	m.awaitPolls(2)
	request.prove()
	m.wantProof(outcome())
}

func TestASilentDaemonLosesItsCallsAndGetsAPoStAgainOnceItAnswers(t *testing.T) {
	shorten(t, &silenceLimit, time.Second)
	m := runningMock(t)
	client := newClient(t, Config{Address: m.path})
	outcome, first := startCall(testContext(t), client.WindowPoSt, WindowPoSt{}), m.next()
	m.isSilent.Store(true)
	first.awaitHangUp()
	m.isSilent.Store(false)
	m.next().prove()
	m.wantProof(outcome())
}

func TestAPrimaryThatReturnsProvesACallThatWaitsForTheStandby(t *testing.T) {
	for _, kind := range kinds {
		var logs logBuffer
		primary, standby := absentMock(t), runningMock(t)
		client := newClient(t, Config{Address: primary.path, Standbys: standby.path, Grace: time.Hour, Logger: logs.logger()})
		// The primary has been away for longer than the grace, while the standby will have all of it.
		eventually(t, "the primary's loss is backdated", func() bool {
			seen, _ := client.daemons[0].freshView(testContext(t))
			backdated := *seen
			backdated.lostAt = seen.lostAt.Add(-time.Hour)
			client.daemons[0].latest.CompareAndSwap(seen, &backdated)
			return time.Since(seen.lostAt) > time.Hour
		})
		standby.exit()
		outcome := eachKind(client)[kind](testContext(t))
		eventually(t, "the call has tried both", func() bool { return logs.count("a proof is held up") >= 2 })
		primary.start()
		primary.next().prove()
		primary.wantProof(outcome())
	}
}

func TestByDefaultAPoStOutlastsARestart(t *testing.T) {
	for _, kind := range []Kind{KindWindowPoSt, KindWinningPoSt} {
		var logs logBuffer
		m := absentMock(t)
		client, err := New(Config{Address: m.path, Logger: logs.logger()})
		check(t, err)
		defer client.Close()
		outcome := eachKind(client)[kind](testContext(t))
		logs.await(t, "a proof is held up")
		for range 3 {
			m.start()
			m.nextAfterPolls(client)
			m.exit()
		}
		m.start()
		m.nextAfterPolls(client).prove()
		m.wantProof(outcome())
	}
}

func TestAPoStIsSentAgainAfterEveryRefusalThatMayPass(t *testing.T) {
	m := runningMock(t)
	client := newClient(t, Config{Address: m.path})
	for kind, later := range map[Kind]wire.Method{KindWindowPoSt: wire.MethodProvePersistently, KindWinningPoSt: wire.MethodProve} {
		adjust(client, kind, func(p *policy) { p.rest = 0 })
		outcome, want := eachKind(client)[kind](testContext(t)), wire.MethodProve
		request := m.next()
		for _, cause := range []wire.Cause{
			wire.CauseDevice, wire.CauseBusy, wire.CauseStopping, wire.CauseMemory, wire.CauseInternal, wire.CauseParameters,
		} {
			if request.method != want {
				t.Errorf("a %s came by method %d, not %d", kind, request.method, want)
			}
			request.refuse(cause)
			request, want = m.nextAfterPolls(client), later
		}
		request.prove()
		m.wantProof(outcome())
	}
}

func TestTheFirstProofCancelsTheOtherAttempts(t *testing.T) {
	slow, standby := runningMock(t), runningMock(t)
	client := newClient(t, Config{Address: slow.path, Standbys: standby.path})
	adjust(client, KindWindowPoSt, func(p *policy) { p.headStart = time.Millisecond })
	outcome := startCall(testContext(t), client.WindowPoSt, WindowPoSt{})
	overtaken := slow.next()
	standby.next().prove()
	standby.wantProof(outcome())
	overtaken.awaitHangUp()
}

func TestSealingThatHasLostTwoDaemonsSparesTheThird(t *testing.T) {
	first, second, third := runningMock(t), runningMock(t), runningMock(t)
	client := newClient(t, Config{
		Address: first.path, Standbys: second.path + "," + third.path, Local: fakeLocal{}, Fallback: true, Grace: time.Hour,
	})
	outcome := startCall(testContext(t), client.Snap, Snap{Label: "snap"})
	for _, m := range []*mock{first, second} {
		m.next()
		m.exit()
	}
	wantLocal(t, "snap")(outcome())
	if len(third.requests) != 0 {
		t.Error("the third daemon got the request")
	}
}

func TestSealingThatADaemonHasFailedGoesBackToItOnlyAfterARestart(t *testing.T) {
	var logs logBuffer
	m, neverReady := runningMock(t), fakeLocal{ready: func() (bool, error) { return false, nil }}
	client := newClient(t, Config{Address: m.path, Local: neverReady, Fallback: true, Logger: logs.logger()})
	outcome := startCall(testContext(t), client.Snap, Snap{})
	m.next().refuse(wire.CauseDevice)
	logs.await(t, "a fallback is waiting")
	m.awaitPolls(2)
	if len(m.requests) != 0 {
		t.Fatal("it was sent again")
	}
	m.exit()
	awaitRoom(t, client, KindSnap, 0, m.path)
	m.start()
	m.next().prove()
	m.wantProof(outcome())
}

func TestSealingDoesNotWaitForEverForADaemonThatOnlyThePollCanReach(t *testing.T) {
	m := runningMock(t)
	client := newClient(t, Config{Address: m.path, Grace: 2 * pollPeriod})
	status(t, client)
	check(t, os.Remove(m.path))
	wantError(t, ErrUnavailable, "no daemon answers")(client.Snap(testContext(t), Snap{}))
}

func TestAClosedClientHasNoStatusAndNoRoom(t *testing.T) {
	client := newClient(t, Config{Address: runningMock(t).path})
	status(t, client)
	check(t, client.Close())
	_, err := client.Status(testContext(t))
	wantError(t, net.ErrClosed, "")(Proof{}, err)
	awaitRoom(t, client, KindWinningPoSt, 0, "closed")
}

func TestAWinningPoStsAttemptsEndWithItsEpoch(t *testing.T) {
	m, stopped := runningMock(t), make(chan struct{})
	local := fakeLocal{work: func(ctx context.Context, _ string) error {
		<-ctx.Done()
		close(stopped)
		return ctx.Err()
	}}
	client := newClient(t, withFallback(Config{Address: m.path}, local))
	adjust(client, KindWinningPoSt, func(p *policy) { p.headStart, p.lifetime = 0, time.Second })
	outcome := startCall(testContext(t), client.WinningPoSt, WinningPoSt{})
	m.next().awaitHangUp()
	wantError(t, context.DeadlineExceeded, "")(outcome())
	check(t, withinLimit("Local is stopped", func() error { <-stopped; return nil }))
}

func TestAPoStOutlastsParametersThatAreAwayForLessThanTheGrace(t *testing.T) {
	m := runningMock(t)
	for _, kind := range []Kind{KindWindowPoSt, KindWinningPoSt} {
		client := newClient(t, Config{Address: m.path, Grace: time.Hour})
		adjust(client, kind, func(p *policy) { p.rest = 0 })
		m.isUnready.Store(true)
		outcome := eachKind(client)[kind](testContext(t))
		m.next().refuse(wire.CauseParameters)
		m.nextAfterPolls(client).prove()
		m.wantProof(outcome())
	}
}
