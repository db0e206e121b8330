package outrigger

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"outrigger/internal/wire"
)

// stallingLink is a relay that stops reading each request whose label is "stalled", until resume is called.
func stallingLink(t *testing.T) (link relay, stalls *atomic.Int32, resume func()) {
	stalling, resume := context.WithCancel(t.Context())
	stalls = new(atomic.Int32)
	return relay{onProve: func(label string) bool {
		if label == "stalled" {
			stalls.Add(1)
			<-stalling.Done()
		}
		return true
	}}, stalls, resume
}

// stalledSnap is too large for a socket's buffers. It is not valid, which only the daemon can tell.
var stalledSnap = Snap{Label: "stalled", VanillaProofs: [][]byte{make([]byte, 8<<20)}}

func TestNothingUrgentWaitsBehindASealingUpload(t *testing.T) {
	d, _ := daemonThatHoldsSnaps(t, "", "wpost-2k", "winning-2k")
	link, stalls, resume := stallingLink(t)
	client := newClient(t, Config{Address: link.before(t, d)})
	snap, _ := sample[Snap](t, "snap-2k", 1)
	running, cancel := context.WithCancel(testContext(t))
	defer cancel()
	startCall(running, client.Snap, snap)
	awaitPhase(t, client, "loading")
	first, second := startCall(testContext(t), client.Snap, stalledSnap), startCall(testContext(t), client.Snap, stalledSnap)
	eventually(t, "an upload stalls", func() bool { return stalls.Load() > 0 })

	winning, verify := sample[WinningPoSt](t, "winning-2k", 1)
	verify(client.WinningPoSt(testContext(t), winning))
	window, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	verify(client.WindowPoSt(testContext(t), window))
	cancel()
	eventually(t, "the running job is cancelled", func() bool { return status(t, client).Totals[KindSnap].Cancelled == 1 })
	if count := stalls.Load(); count != 1 {
		t.Errorf("%d uploads share the link", count)
	}

	resume()
	wantError(t, ErrBadInput, "")(first())
	wantError(t, ErrBadInput, "")(second())
}

func TestAWinningPoStDoesNotWaitBehindAWindowPoStsUpload(t *testing.T) {
	link, stalls, _ := stallingLink(t)
	client := newClient(t, Config{Address: link.before(t, runningDaemon(t, "", "winning-2k"))})
	startCall(testContext(t), client.WindowPoSt, WindowPoSt{Label: "stalled", VanillaProofs: stalledSnap.VanillaProofs})
	eventually(t, "the upload stalls", func() bool { return stalls.Load() > 0 })
	winning, verify := sample[WinningPoSt](t, "winning-2k", 1)
	verify(client.WinningPoSt(testContext(t), winning))
}

func TestAnUploadThatIsGivenUpMakesWayForTheNext(t *testing.T) {
	link, stalls, _ := stallingLink(t)
	client := newClient(t, Config{Address: link.before(t, runningDaemon(t, "", "snap-2k"))})
	ctx, cancel := context.WithCancel(testContext(t))
	defer cancel()
	stalled := startCall(ctx, client.Snap, stalledSnap)
	eventually(t, "the upload stalls", func() bool { return stalls.Load() > 0 })
	next := startCall(testContext(t), client.Snap, Snap{})
	cancel()
	wantError(t, context.Canceled, "")(stalled())
	wantError(t, ErrBadInput, "")(next())
}

// beginUpload sends the daemon all but the last byte of a call, and returns the function that hangs up.
func (d *testDaemon) beginUpload(t *testing.T, call wire.Call) (hangUp func()) {
	socket, err := net.Dial("unix", filepath.Join(d.folder, "socket"))
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	check(t, socket.SetDeadline(time.Now().Add(waitLimit)))
	_, err = socket.Write(append(call.Header(1, waitLimit), call.Arguments[:len(call.Arguments)-1]...))
	check(t, err)
	return func() { check(t, socket.Close()) }
}

func TestASealingRequestWaitsForTheDaemonsMemoryAndIsNotRefused(t *testing.T) {
	d := runningDaemon(t, "daemon.max_request_size = \"9MiB\"\ndaemon.max_queued_size = \"9MiB\"", "porep-2k", "snap-2k")
	client := newClient(t, Config{Address: d.address()})
	hangUp := d.beginUpload(t, stalledSnap.job().call())
	eventually(t, "another caller's upload has the memory", func() bool { return status(t, client).Uploads == 1 })

	outcome := startCall(testContext(t), client.PoRep, PoRep{Phase1Out: bytes.Repeat([]byte(" "), 6<<20)})
	eventually(t, "ours waits too", func() bool { return status(t, client).Uploads == 2 })
	hangUp()
	wantError(t, ErrBadInput, "Phase1Out")(outcome())
}

func TestAPoStGetsInWhilePollsFillTheDaemonsConnections(t *testing.T) {
	const connections = 8
	d := runningDaemon(t, fmt.Sprint("daemon.max_connections = ", connections), "winning-2k")
	for range connections + 4 {
		newClient(t, Config{Address: d.address()}).Status(testContext(t))
	}
	winning, verify := sample[WinningPoSt](t, "winning-2k", 1)
	verify(newClient(t, Config{Address: d.address()}).WinningPoSt(testContext(t), winning))
}

func TestAJobAtAFrozenDaemonEndsThoughItsOwnConnectionHasNoTimeLimit(t *testing.T) {
	d, _ := daemonThatHoldsSnaps(t, "")
	shorten(t, &silenceLimit, 2*time.Second)
	client := newClient(t, Config{Address: d.address(), Grace: -1})
	snap, _ := sample[Snap](t, "snap-2k", 1)
	outcome := startCall(testContext(t), client.Snap, snap)
	awaitPhase(t, client, "loading")
	d.freeze(t)
	wantError(t, ErrUnavailable, "no answer")(outcome())
}
