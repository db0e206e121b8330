package outrigger

import (
	"context"
	"strings"
	"testing"
	"time"
)

func completed(t *testing.T, d *testDaemon, kind Kind) uint64 {
	return status(t, newClient(t, Config{Address: d.address()})).Totals[kind].Completed
}

func awaitConnections(t *testing.T, client *Client) {
	for _, daemon := range client.daemons {
		eventually(t, "every daemon has answered", func() bool { return daemon.view().err == nil })
	}
}

func TestStandbysAreTriedInOrderAndThenLocal(t *testing.T) {
	request, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	daemons := []*testDaemon{runningDaemon(t, "", "wpost-2k"), runningDaemon(t, "", "wpost-2k"), runningDaemon(t, "", "wpost-2k")}
	client := newClient(t, Config{
		Address: daemons[0].address(), Standbys: " " + daemons[1].address() + ",\t" + daemons[2].address() + ",\r\n",
		Local: fakeLocal{}, Fallback: true, Grace: -1,
	})
	awaitConnections(t, client)
	for index, d := range daemons {
		verify(client.WindowPoSt(testContext(t), request))
		if count := completed(t, d, KindWindowPoSt); count != 1 {
			t.Errorf("daemon %d has made %d proofs", index, count)
		}
		d.kill()
	}
	wantLocal(t, "wpost-2k")(client.WindowPoSt(testContext(t), request))
}

func TestAJobMovesToAReadyStandbyWithoutWaitingOutTheGrace(t *testing.T) {
	first, _ := daemonThatHolds(t, "wpost-2k", "")
	standby := absentDaemon(t, "wpost-2k")
	client := newClient(t, Config{Address: first.address(), Standbys: standby.address(), Grace: time.Hour})
	request, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	outcome := startCall(testContext(t), client.WindowPoSt, request)
	awaitPhase(t, client, "loading")
	first.kill()
	check(t, standby.start())
	verify(outcome())
}

func TestADaemonWithoutTheParametersIsPassedOver(t *testing.T) {
	first, standby := runningDaemon(t, "", "winning-2k"), runningDaemon(t, "", "wpost-2k", "porep-2k")
	client := newClient(t, Config{Address: first.address(), Standbys: standby.address(), MaxPending: 3})
	awaitConnections(t, client)
	awaitRoom(t, client, KindPoRep, 3, "")
	request, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	verify(client.WindowPoSt(testContext(t), request))
	if totals := status(t, client).Totals[KindWindowPoSt]; totals != (Totals{}) {
		t.Errorf("the first daemon's totals are %+v", totals)
	}

	snap, _ := sample[Snap](t, "snap-2k", 1)
	if _, err := client.Snap(testContext(t), snap); err == nil || strings.Count(err.Error(), "outrigger: bad parameters") != 2 {
		t.Errorf("the error does not give each daemon's failure: %v", err)
	}
}

func TestAStandbyTakesAPoStFromADaemonThatDoesNotProve(t *testing.T) {
	first, standby := neverProving.before(t, runningDaemon(t, "", "winning-2k")), runningDaemon(t, "", "winning-2k")
	request, verify := sample[WinningPoSt](t, "winning-2k", 1)
	client := newClient(t, Config{Address: first, Standbys: standby.address()})
	adjust(client, KindWinningPoSt, func(p *policy) { p.headStart = 200 * time.Millisecond })
	verify(client.WinningPoSt(testContext(t), request))
}

func TestAStandbyGetsNoSealingBecauseAQueueIsFull(t *testing.T) {
	first, _ := daemonThatHoldsSnaps(t, "daemon.max_jobs = 1")
	standby := runningDaemon(t, "", "porep-2k")
	client := newClient(t, Config{Address: first.address(), Standbys: standby.address()})
	awaitConnections(t, client)
	snap, _ := sample[Snap](t, "snap-2k", 1)
	ctx, cancel := context.WithCancel(testContext(t))
	defer cancel()
	startCall(ctx, newClient(t, Config{Address: first.address()}).Snap, snap)
	awaitPhase(t, client, "loading")
	wantError(t, ErrBusy, "daemon.max_jobs")(client.PoRep(testContext(t), PoRep{SectorSize: 2 << 10}))

	// Only a daemon that has admitted it can tell that it is empty.
	first.kill()
	wantError(t, ErrBadInput, "")(client.PoRep(testContext(t), PoRep{SectorSize: 2 << 10}))
}
