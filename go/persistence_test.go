package outrigger

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// withoutGrace shows that whatever a PoSt outlasts is not owed to the Grace.
func withoutGrace(address string, logs *logBuffer) Config {
	return Config{Address: address, Grace: -1, Logger: logs.logger()}
}

func withFallback(config Config, local Local) Config {
	config.Local, config.Fallback = local, true
	return config
}

// holdAPoSt has another caller put a WindowPoSt for 8 MiB sectors into a [daemonThatHolds] them, until leave is called.
func holdAPoSt(t *testing.T, d *testDaemon) (leave func()) {
	neighbour := newClient(t, Config{Address: d.address()})
	request, _ := sample[WindowPoSt](t, "wpost-8m", 1)
	ctx, leave := context.WithCancel(testContext(t))
	startCall(ctx, neighbour.WindowPoSt, request)
	awaitPhase(t, neighbour, "loading")
	return leave
}

func TestAWindowPoStOutlastsAnAbsentDaemonAndEveryCrash(t *testing.T) {
	var logs logBuffer
	d, release := daemonThatHolds(t, "wpost-2k", "")
	d.kill()
	request, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	outcome := startCall(testContext(t), newClient(t, withoutGrace(d.address(), &logs)).WindowPoSt, request)
	logs.await(t, "a proof is held up")

	for range 3 {
		check(t, d.start())
		awaitPhase(t, newClient(t, Config{Address: d.address()}), "loading")
		d.kill()
	}
	release()
	check(t, d.start())
	verify(outcome())
}

func TestAWindowPoStEndsWithItsContextOrItsClient(t *testing.T) {
	var logs logBuffer
	client := newClient(t, withoutGrace(absentDaemon(t).address(), &logs))
	outcome := startCall(testContext(t), client.WindowPoSt, WindowPoSt{})
	logs.await(t, "a proof is held up")
	ctx, cancel := context.WithCancel(testContext(t))
	cancelled := startCall(ctx, client.WindowPoSt, WindowPoSt{})
	eventually(t, "both are held up", func() bool { return logs.count("a proof is held up") >= 2 })
	cancel()
	wantError(t, context.Canceled, "")(cancelled())
	check(t, client.Close())
	wantError(t, net.ErrClosed, "")(outcome())
}

func TestAWindowPoStOutlastsAFullQueueOrFallsBack(t *testing.T) {
	var logs logBuffer
	d, _ := daemonThatHolds(t, "wpost-8m", "daemon.max_jobs = 1", "wpost-2k")
	leave := holdAPoSt(t, d)
	request, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	client := newClient(t, withoutGrace(d.address(), &logs))
	adjust(client, KindWindowPoSt, func(p *policy) { p.rest = 0 })
	outcome := startCall(testContext(t), client.WindowPoSt, request)
	logs.await(t, "daemon.max_jobs")

	withLocal := newClient(t, withFallback(withoutGrace(d.address(), &logs), fakeLocal{}))
	wantLocal(t, "wpost-2k")(withLocal.WindowPoSt(testContext(t), request))
	leave()
	verify(outcome())
}

func TestAWindowPoStOutlastsAStoppingDaemonOrFallsBack(t *testing.T) {
	var logs logBuffer
	d, release := daemonThatHolds(t, "wpost-8m", `daemon.drain_time = "0s"`, "wpost-2k")
	leave := holdAPoSt(t, d)
	client := newClient(t, withoutGrace(d.address(), &logs))
	check(t, d.process.Process.Signal(syscall.SIGTERM))
	awaitRoom(t, client, KindWindowPoSt, 0, "stopping")

	request, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	outcome := startCall(testContext(t), client.WindowPoSt, request)
	logs.await(t, "the daemon is stopping")
	withLocal := newClient(t, withFallback(withoutGrace(d.address(), &logs), fakeLocal{}))
	wantLocal(t, "wpost-2k")(withLocal.WindowPoSt(testContext(t), request))
	if !status(t, client).Stopping {
		t.Error("the fallback waited for the daemon to exit")
	}

	leave()
	release()
	check(t, withinLimit("the daemon exits", d.process.Wait))
	check(t, d.start())
	verify(outcome())
}

func TestAPoStFallsBackInTimeFromADaemonThatDoesNotProve(t *testing.T) {
	var logs logBuffer
	client := newClient(t, withFallback(withoutGrace(neverProving.before(t, runningDaemon(t, "")), &logs), fakeLocal{}))
	adjust(client, KindWinningPoSt, func(p *policy) { p.headStart = 200 * time.Millisecond })
	wantLocal(t, "block")(client.WinningPoSt(testContext(t), WinningPoSt{Label: "block"}))

	// The daemon has a quarter of this time, and not its whole head start.
	ctx, cancel := context.WithTimeout(testContext(t), 4*time.Second)
	defer cancel()
	wantLocal(t, "window")(client.WindowPoSt(ctx, WindowPoSt{Label: "window"}))
	adjust(client, KindWindowPoSt, func(p *policy) { p.headStart = 200 * time.Millisecond })
	wantLocal(t, "no deadline")(client.WindowPoSt(testContext(t), WindowPoSt{Label: "no deadline"}))
	if logs.count("falling back") != 3 || client.Fallbacks()[KindWindowPoSt] != 2 {
		t.Errorf("the log is %s", &logs)
	}
}

func TestASlowDaemonStillWinsOverASlowerFallback(t *testing.T) {
	var logs logBuffer
	link, _, resume := stallingLink(t)
	started, stopped := make(chan struct{}), make(chan struct{})
	local := fakeLocal{work: func(ctx context.Context, _ string) error {
		close(started)
		<-ctx.Done()
		close(stopped)
		return ctx.Err()
	}}
	client := newClient(t, withFallback(withoutGrace(link.before(t, runningDaemon(t, "", "winning-2k")), &logs), local))
	request, verify := sample[WinningPoSt](t, "winning-2k", 1)
	request.Label = "stalled"
	adjust(client, KindWinningPoSt, func(p *policy) { p.headStart = 100 * time.Millisecond })
	outcome := startCall(testContext(t), client.WinningPoSt, request)
	check(t, withinLimit("Local starts", func() error { <-started; return nil }))
	resume()
	verify(outcome())
	check(t, withinLimit("Local is stopped", func() error { <-stopped; return nil }))
}

func TestAPoStFallsBackOnAnyRefusalButSealingDoesNot(t *testing.T) {
	var logs logBuffer
	config := withoutGrace(runningDaemon(t, "").address(), &logs)
	valid, _ := sample[WindowPoSt](t, "wpost-2k", 1)
	wantError(t, ErrBadInput, "")(newClient(t, config).WindowPoSt(testContext(t), WindowPoSt{}))
	wantError(t, nil, "bad parameters")(newClient(t, config).WindowPoSt(testContext(t), valid))

	client := newClient(t, withFallback(config, fakeLocal{}))
	wantLocal(t, "window")(client.WindowPoSt(testContext(t), WindowPoSt{Label: "window"}))
	wantLocal(t, "block")(client.WinningPoSt(testContext(t), WinningPoSt{Label: "block"}))
	wantLocal(t, "wpost-2k")(client.WindowPoSt(testContext(t), valid))
	wantError(t, ErrBadInput, "")(client.Snap(testContext(t), Snap{RegisteredProof: -1}))

	failure := errors.New("the disk is full")
	client = newClient(t, withFallback(config, fakeLocal{work: func(context.Context, string) error { return failure }}))
	proof, err := client.WindowPoSt(testContext(t), WindowPoSt{})
	wantError(t, ErrBadInput, "")(proof, err)
	wantError(t, failure, "the fallback failed too")(proof, err)
}

func TestAFailedFallbackDoesNotEndAPersistentWindowPoSt(t *testing.T) {
	var logs logBuffer
	var attempts atomic.Int32
	d := absentDaemon(t, "wpost-2k")
	local := fakeLocal{work: func(context.Context, string) error {
		attempts.Add(1)
		return errors.New("out of memory")
	}}
	request, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	client := newClient(t, withFallback(withoutGrace(d.address(), &logs), local))
	adjust(client, KindWindowPoSt, func(p *policy) { p.rest = 10 * time.Millisecond })
	outcome := startCall(testContext(t), client.WindowPoSt, request)
	eventually(t, "Local is tried again", func() bool { return attempts.Load() > 1 })
	check(t, d.start())
	verify(outcome())
}

func TestAWinningPoStRidesOutARestartWithinItsEpoch(t *testing.T) {
	var logs logBuffer
	d := absentDaemon(t, "winning-2k")
	client := newClient(t, withoutGrace(d.address(), &logs))
	request, verify := sample[WinningPoSt](t, "winning-2k", 1)
	adjust(client, KindWinningPoSt, func(p *policy) { p.lifetime = 300 * time.Millisecond })
	wantError(t, ErrUnavailable, "no daemon answers")(client.WinningPoSt(testContext(t), request))

	adjust(client, KindWinningPoSt, func(p *policy) { p.lifetime = waitLimit })
	request.Label = "second"
	outcome := startCall(testContext(t), client.WinningPoSt, request)
	logs.await(t, "label=second")
	check(t, d.start())
	verify(outcome())
}
