package outrigger

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"
)

func TestADaemonKilledMidJobWithTheFallbackOnAndOff(t *testing.T) {
	var logs logBuffer
	d, _ := daemonThatHoldsSnaps(t, "")
	config := Config{Address: d.address(), Local: fakeLocal{}, Grace: 200 * time.Millisecond}
	off := newClient(t, config)
	config.Fallback, config.Logger = true, logs.logger()
	on := newClient(t, config)
	request, _ := sample[Snap](t, "snap-2k", 1)

	failing, saved := startCall(testContext(t), off.Snap, request), startCall(testContext(t), on.Snap, request)
	eventually(t, "both are admitted", func() bool { return len(status(t, off).Jobs) == 2 })
	d.kill()
	wantError(t, ErrUnavailable, d.address())(failing())
	wantLocal(t, "snap-2k")(saved())
	if on.Fallbacks()[KindSnap] != 1 || off.Fallbacks()[KindSnap] != 0 || logs.count("falling back to the local prover\" kind=snap label=snap-2k") != 1 {
		t.Errorf("the counts are %v and %v, and the log is %s", on.Fallbacks(), off.Fallbacks(), &logs)
	}
	awaitRoom(t, off, KindPoRep, 0, d.address())
	awaitRoom(t, on, KindPoRep, 1, "")

	// With no call to prompt it, the client finds the daemon again.
	check(t, d.start())
	eventually(t, "claims resume", func() bool { return roomToSeal(off, 0) == 128 })
}

func TestEveryCallButAWinningPoStWaitsForARestart(t *testing.T) {
	d, release := daemonThatHoldsSnaps(t, "")
	client := newClient(t, Config{Address: d.address(), Local: fakeLocal{}, Fallback: true, Grace: time.Hour})
	request, verify := sample[Snap](t, "snap-2k", 2)
	outcome := startCall(testContext(t), client.Snap, request)
	awaitPhase(t, client, "loading")
	d.kill()
	wantLocal(t, "block")(client.WinningPoSt(testContext(t), WinningPoSt{Label: "block"}))
	release()
	check(t, d.start())
	verify(outcome())
}

func TestARequestThatTwiceLosesTheDaemonIsNotSentAgain(t *testing.T) {
	d, _ := daemonThatHoldsSnaps(t, "")
	client := newClient(t, Config{Address: d.address(), Grace: time.Hour})
	watcher := newClient(t, Config{Address: d.address()})
	request, _ := sample[Snap](t, "snap-2k", 3)
	outcome := startCall(testContext(t), client.Snap, request)
	for range client.policies[KindSnap].maxLosses {
		eventually(t, "the job is there", func() bool {
			status, _ := watcher.Status(testContext(t))
			return len(status.Jobs) == 1
		})
		d.kill()
		check(t, d.start())
	}
	wantError(t, ErrUnavailable, "lost the daemon")(outcome())
}

func (d *testDaemon) freeze(t *testing.T) {
	check(t, d.process.Process.Signal(syscall.SIGSTOP))
	eventually(t, "the daemon is stopped", func() bool {
		changed, err := syscall.Wait4(d.process.Process.Pid, nil, syscall.WUNTRACED|syscall.WNOHANG, nil)
		check(t, err)
		return changed != 0
	})
}

func TestAFrozenDaemonCountsAsLost(t *testing.T) {
	d := runningDaemon(t, "")
	shorten(t, &silenceLimit, time.Second)
	client := newClient(t, Config{Address: d.address(), Grace: -1})
	eventually(t, "it connects", func() bool { return client.daemons[0].view().err == nil })
	d.freeze(t)
	wantError(t, ErrUnavailable, "no answer")(client.Snap(testContext(t), Snap{}))
	awaitRoom(t, client, KindWindowPoSt, 0, "no answer")
}

func TestAWinningPoStDoesNotWaitForAFrozenDaemonToCountAsLost(t *testing.T) {
	var logs logBuffer
	d := runningDaemon(t, "")
	client := newClient(t, Config{Address: d.address(), Local: fakeLocal{}, Fallback: true, Logger: logs.logger()})
	adjust(client, KindWinningPoSt, func(p *policy) { p.headStart = 200 * time.Millisecond })
	status(t, client)
	d.freeze(t)
	wantLocal(t, "block")(client.WinningPoSt(testContext(t), WinningPoSt{Label: "block"}))
	if logs.count("has made no proof in") == 0 {
		t.Errorf("the log is %s", &logs)
	}
}

func TestSealingWaitsOutADrainForTheNextDaemon(t *testing.T) {
	var logs logBuffer
	d, release := daemonThatHoldsSnaps(t, "")
	client := newClient(t, Config{Address: d.address(), Grace: time.Hour, Logger: logs.logger()})
	request, _ := sample[Snap](t, "snap-2k", 1)
	ctx, cancel := context.WithCancel(testContext(t))
	startCall(ctx, client.Snap, request)
	awaitPhase(t, client, "loading")
	check(t, d.process.Process.Signal(syscall.SIGTERM))
	eventually(t, "claims stop", func() bool { return roomToSeal(client, 0) == 0 })
	refused := startCall(testContext(t), client.Snap, Snap{})
	logs.await(t, "the daemon is stopping")
	cancel()
	release()
	check(t, withinLimit("the daemon exits", d.process.Wait))
	check(t, d.start())
	// Only a daemon that has admitted it can tell that it is empty.
	wantError(t, ErrBadInput, "")(refused())
}

func TestTheDaemonsOwnFailuresFallBack(t *testing.T) {
	// Two of h's points change places, so that no proof verifies.
	d := absentDaemon(t, "wpost-2k")
	damaged, _ := filepath.Glob(filepath.Join(d.params, "*.params"))
	contents, err := os.ReadFile(damaged[0])
	check(t, err)
	const h, point = 868 + 23*96 + 4, 96
	copy(contents[h:], slices.Concat(contents[h+point:h+2*point], contents[h:h+point]))
	check(t, os.Remove(damaged[0]))
	check(t, os.WriteFile(damaged[0], contents, 0o600))
	check(t, d.start())

	window, _ := sample[WindowPoSt](t, "wpost-2k", 1)
	winning, _ := sample[WinningPoSt](t, "winning-2k", 1)
	config := Config{Address: d.address(), Local: fakeLocal{}, Grace: -1}
	var logs logBuffer
	startCall(testContext(t), newClient(t, Config{Address: d.address(), Logger: logs.logger()}).WindowPoSt, window)
	logs.await(t, ".params is damaged")
	wantError(t, nil, "bad parameters")(newClient(t, config).WinningPoSt(testContext(t), winning))
	config.Fallback = true
	wantLocal(t, "wpost-2k")(newClient(t, config).WindowPoSt(testContext(t), window))
	wantLocal(t, "winning-2k")(newClient(t, config).WinningPoSt(testContext(t), winning))
}

func TestAProofThatOutlastsTheProveTimeoutFallsBackOrFails(t *testing.T) {
	d, _ := daemonThatHoldsSnaps(t, "")
	snap, _ := sample[Snap](t, "snap-2k", 1)
	config := Config{Address: d.address(), Local: fakeLocal{}, Fallback: true, ProveTimeout: 200 * time.Millisecond}
	wantLocal(t, "snap-2k")(newClient(t, config).Snap(testContext(t), snap))
	config.Fallback = false
	wantError(t, context.DeadlineExceeded, "ProveTimeout")(newClient(t, config).Snap(testContext(t), snap))
}
