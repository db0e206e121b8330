package outrigger

import (
	"context"
	"testing"
	"time"

	"outrigger/internal/wire"
)

// shortPatience has run out by the time that a call next looks at its provers.
const shortPatience = time.Nanosecond

func TestAPoStFailsOnceEveryAttemptHasFailedForThePatience(t *testing.T) {
	m := runningMock(t)
	client := newClient(t, Config{Address: m.path, Patience: shortPatience})
	outcome := startCall(testContext(t), client.WindowPoSt, WindowPoSt{})
	m.next().refuse(wire.CauseDevice)
	wantError(t, ErrDevice, "every attempt has failed")(outcome())
}

func TestWithinThePatienceAPoStIsSentAgainSoThatEachFailureIsSeen(t *testing.T) {
	m := runningMock(t)
	client := newClient(t, Config{Address: m.path, Patience: time.Hour})
	adjust(client, KindWindowPoSt, func(p *policy) { p.rest = 0 })
	outcome := startCall(testContext(t), client.WindowPoSt, WindowPoSt{})
	m.next().refuse(wire.CauseDevice)
	again := m.nextAfterPolls(client)
	if again.method != wire.MethodProve {
		t.Errorf("it came by method %d", again.method)
	}
	again.prove()
	m.wantProof(outcome())
}

func TestAProverThatHasNotFailedOutlastsThePatience(t *testing.T) {
	primary, standby := runningMock(t), runningMock(t)
	finish := make(chan struct{})
	local := fakeLocal{work: func(context.Context, string) error { <-finish; return nil }}
	client := newClient(t, withFallback(Config{Address: primary.path, Standbys: standby.path, Patience: shortPatience}, local))
	awaitRoom(t, client, KindWindowPoSt, 1, "")
	eventually(t, "the standby is polled", func() bool { return client.daemons[1].view().err == nil })
	outcome := startCall(testContext(t), client.WindowPoSt, WindowPoSt{Label: "window"})
	primary.next().refuse(wire.CauseDevice)
	standby.next().refuse(wire.CauseDevice)
	eventually(t, "Local starts", func() bool { return client.Fallbacks()[KindWindowPoSt] == 1 })
	primary.awaitPolls(1)
	close(finish)
	wantLocal(t, "window")(outcome())
}

func TestAnAttemptAtADaemonThatIsNotReadyDoesNotKeepAPoStThatAReadyOneFails(t *testing.T) {
	stalled, failing := runningMock(t), runningMock(t)
	client := newClient(t, Config{Address: stalled.path, Standbys: failing.path, Patience: shortPatience})
	awaitRoom(t, client, KindWindowPoSt, 1, "")
	status(t, client)
	outcome, held := startCall(testContext(t), client.WindowPoSt, WindowPoSt{}), stalled.next()
	stalled.isUnready.Store(true)
	failing.nextAfterPolls(client).refuse(wire.CauseDevice)
	wantError(t, ErrDevice, "every attempt has failed")(outcome())
	held.awaitHangUp()
}
