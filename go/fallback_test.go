package outrigger

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// heldLocal reports each start and each interruption as an event. Work whose label starts with "held" does
// not finish until it is released.
type heldLocal struct {
	events  chan string
	release chan struct{}
}

func newHeldLocal() heldLocal { return heldLocal{make(chan string, 100), make(chan struct{})} }

func (h heldLocal) work(ctx context.Context, label string) error {
	h.events <- label
	if !strings.HasPrefix(label, "held") {
		return nil
	}
	select {
	case <-h.release:
		return nil
	case <-ctx.Done():
		h.events <- "stopped " + label
		return errors.New("signal: killed")
	}
}

func (h heldLocal) releaseOne(t *testing.T) {
	t.Helper()
	select {
	case h.release <- struct{}{}:
	case <-time.After(waitLimit):
		t.Fatal("no work is held")
	}
}

// expect takes these events in any order, and then sees that no other follows.
func (h heldLocal) expect(t *testing.T, events ...string) {
	t.Helper()
	left := map[string]int{}
	for _, event := range events {
		left[event]++
	}
	for range events {
		select {
		case event := <-h.events:
			if left[event]--; left[event] < 0 {
				t.Fatalf("%q is not among %q", event, events)
			}
		case <-time.After(waitLimit):
			t.Fatalf("timed out waiting for %q", events)
		}
	}
	select {
	case event := <-h.events:
		t.Fatalf("%q follows %q", event, events)
	case <-time.After(300 * time.Millisecond):
	}
}

func withoutDaemon(t *testing.T, local Local) Config {
	return Config{Address: absentDaemon(t).address(), Local: local, Fallback: true, Grace: -1}
}

func TestWithNoAddressEverythingGoesStraightToLocal(t *testing.T) {
	held, failure := newHeldLocal(), errors.New("as Local says it")
	client := newClient(t, Config{Local: fakeLocal{ready: func() (bool, error) { return false, nil }, work: held.work}})
	first, second := startCall(testContext(t), client.PoRep, PoRep{Label: "held"}), startCall(testContext(t), client.Snap, Snap{Label: "held"})
	held.expect(t, "held", "held")
	wantLocal(t, "block")(client.WinningPoSt(testContext(t), WinningPoSt{Label: "block"}))
	held.expect(t, "block")
	close(held.release)
	wantLocal(t, "held")(first())
	wantLocal(t, "held")(second())
	if _, err := client.Status(testContext(t)); !errors.Is(err, ErrUnavailable) || client.Fallbacks()[KindPoRep] != 0 || roomToSeal(client, 1000) == 0 {
		t.Errorf("the status gives %v, with %v fallbacks", err, client.Fallbacks())
	}
	failing := newClient(t, Config{Local: fakeLocal{work: func(context.Context, string) error { return failure }}})
	if _, err := failing.WindowPoSt(testContext(t), WindowPoSt{}); err != failure {
		t.Error(err)
	}
}

func TestSealingFallbacksHaveALimitThatAPoStDoesNotWaitBehind(t *testing.T) {
	for _, limit := range []int{0, 2} {
		held := newHeldLocal()
		config := withoutDaemon(t, fakeLocal{work: held.work})
		config.MaxFallbacks = limit
		client := newClient(t, config)
		outcomes := []func() (Proof, error){
			startCall(testContext(t), client.PoRep, PoRep{Label: "held"}),
			startCall(testContext(t), client.Snap, Snap{Label: "held"}),
			startCall(testContext(t), client.Snap, Snap{Label: "held"}),
		}
		held.expect(t, []string{"held", "held"}[:max(limit, 1)]...)
		wantLocal(t, "window")(client.WindowPoSt(testContext(t), WindowPoSt{Label: "window"}))

		ctx, cancel := context.WithTimeout(testContext(t), 300*time.Millisecond)
		wantError(t, context.DeadlineExceeded, "")(client.Snap(ctx, Snap{Label: "impatient"}))
		cancel()
		held.expect(t, "window")
		close(held.release)
		for _, outcome := range outcomes {
			wantLocal(t, "held")(outcome())
		}
		if counts := client.Fallbacks(); counts[KindPoRep] != 1 || counts[KindSnap] != 2 || counts[KindWindowPoSt] != 1 {
			t.Errorf("the counts are %v", counts)
		}
	}
}

func TestBelowZeroOnlyPoStsFallBack(t *testing.T) {
	config := withoutDaemon(t, fakeLocal{})
	config.MaxFallbacks = -1
	client := newClient(t, config)
	wantError(t, ErrUnavailable, "no daemon answers")(client.PoRep(testContext(t), PoRep{}))
	wantLocal(t, "window")(client.WindowPoSt(testContext(t), WindowPoSt{Label: "window"}))
	if room := roomToSeal(client, 0); room != 0 {
		t.Errorf("there is room for %d", room)
	}
}

func TestAWinningPoStInterruptsLocalSealingWhichStartsAgain(t *testing.T) {
	held := newHeldLocal()
	client := newClient(t, withoutDaemon(t, fakeLocal{work: held.work}))
	sealing := startCall(testContext(t), client.PoRep, PoRep{Label: "held seal"})
	held.expect(t, "held seal")
	winning := startCall(testContext(t), client.WinningPoSt, WinningPoSt{Label: "held block"})
	held.expect(t, "stopped held seal", "held block")
	held.releaseOne(t)
	wantLocal(t, "held block")(winning())
	held.expect(t, "held seal")
	held.releaseOne(t)
	wantLocal(t, "held seal")(sealing())
}

func TestAFallbackWaitsForItsParameters(t *testing.T) {
	var isReady atomic.Bool
	held := newHeldLocal()
	client := newClient(t, withoutDaemon(t, fakeLocal{ready: func() (bool, error) { return isReady.Load(), nil }, work: held.work}))
	outcome := startCall(testContext(t), client.Snap, Snap{Label: "snap"})
	held.expect(t)
	if room := roomToSeal(client, 0); room != 0 {
		t.Errorf("there is room for %d", room)
	}
	isReady.Store(true)
	wantLocal(t, "snap")(outcome())
}

func TestAFailedFallbackGivesBothErrors(t *testing.T) {
	failure := errors.New("the disk is full")
	for _, local := range []fakeLocal{
		{ready: func() (bool, error) { return false, failure }},
		{work: func(context.Context, string) error { return failure }},
	} {
		proof, err := newClient(t, withoutDaemon(t, local)).Snap(testContext(t), Snap{})
		wantError(t, failure, "the fallback failed too")(proof, err)
		wantError(t, ErrUnavailable, "no daemon answers")(proof, err)
	}
}

func TestAJobThatQueuesForLocalReturnsWithTheDaemon(t *testing.T) {
	held, d := newHeldLocal(), absentDaemon(t, "snap-2k")
	client := newClient(t, Config{Address: d.address(), Local: fakeLocal{work: held.work}, Fallback: true, Grace: -1})
	startCall(testContext(t), client.Snap, Snap{Label: "held"})
	held.expect(t, "held")
	queued := startCall(testContext(t), client.Snap, Snap{Label: "queued"})
	held.expect(t)
	check(t, d.start())
	// Only the daemon can tell that the request is empty.
	wantError(t, ErrBadInput, "")(queued())
}
