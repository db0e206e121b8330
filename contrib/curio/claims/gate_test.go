package claims

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"
)

const small, large = 32 << 30, 64 << 30

var start = time.Unix(1e9, 0)

// prover has a limit for each sector size that it can prove.
type prover map[uint64]int

func (p prover) room(sectorSize uint64, claimed int) (int, error) {
	limit, canProve := p[sectorSize]
	if !canProve {
		return 0, fmt.Errorf("no files for %d GiB", sectorSize>>30)
	}
	return max(limit-claimed, 0), nil
}

func TestHeadroomIsTheMostForAnySizeUpToTheOperatorsLimit(t *testing.T) {
	for _, test := range []struct {
		prover            prover
		sizes             []uint64
		max, inHand, want int
	}{
		{prover{}, []uint64{small}, 0, 0, 0},
		{prover{large: 10}, []uint64{small}, 0, 0, 0},
		{prover{large: 10}, []uint64{small, large}, 0, 3, 7},
		{prover{0: 10}, nil, 0, 3, 7},
		{prover{small: 10}, []uint64{small}, 4, 3, 1},
		{prover{small: 10}, []uint64{small}, 4, 5, 0},
	} {
		gate := Gate{Room: test.prover.room, Sizes: test.sizes, Max: test.max}
		if got := gate.Headroom(test.inHand, start); got != test.want {
			t.Errorf("%+v gives %d", test, got)
		}
	}
}

func TestANodeThatBuysProofsAddsTasksThatItCannotClaim(t *testing.T) {
	for _, test := range []struct {
		prover               prover
		addsForMarket, atMax bool
		headroom             int
	}{
		{prover{0: 1}, false, false, 1},
		{prover{}, false, true, 0},
		{prover{}, true, false, 0},
	} {
		gate := Gate{Room: test.prover.room, AddsForMarket: test.addsForMarket}
		if atMax, headroom := gate.AtMax(0, start), gate.Headroom(0, start); atMax != test.atMax || headroom != test.headroom {
			t.Errorf("%+v gives %v and %d", test, atMax, headroom)
		}
	}
}

func TestADeadlinesPartitionsSpreadOverNodesAndAStuckOneHoldsUpNoOther(t *testing.T) {
	const overflow = daemonOverflow
	gate := Gate{Room: prover{0: 2}.room, Overflow: partitionOverflow(func(uint64) bool { return true }), Max: 5}
	inHand := 0
	for _, step := range []struct {
		after time.Duration
		want  int
	}{{0, 2}, {overflow - 1, 0}, {overflow, 2}, {overflow + 1, 0}, {2 * overflow, 1}, {time.Hour, 0}} {
		now := start.Add(step.after)
		room := gate.Headroom(inHand, now)
		if room != step.want {
			t.Fatalf("after %v there is room for %d", step.after, room)
		}
		if room > 0 {
			inHand += room
			gate.NoteClaim(now)
		}
	}
}

func TestANodeWithOnlyTheFallbackLeavesMostPartitionsToOneWithADaemon(t *testing.T) {
	var gates [2]Gate
	for node := range gates {
		gates[node].Room, gates[node].Overflow = prover{0: 1}.room, partitionOverflow(func(uint64) bool { return node == 1 })
	}
	// No partition ends meanwhile, as when the challenges take minutes to read.
	var inHand [2]int
	for now := start; inHand[0]+inHand[1] < 14; now = now.Add(time.Second) {
		for node := range gates {
			if room := gates[node].Headroom(inHand[node], now); room > 0 {
				inHand[node] += room
				gates[node].NoteClaim(now)
			}
		}
	}
	if inHand != [2]int{2, 12} {
		t.Errorf("the nodes have %v", inHand)
	}
}

func TestWatchReportsNewRoomOnceAndLogsEachChangeOfReasonAtMostEveryMinute(t *testing.T) {
	var logs strings.Builder
	log := slog.New(slog.NewTextHandler(&logs, nil))
	var reason error
	gate := Gate{Room: func(_ uint64, claimed int) (int, error) {
		if reason != nil {
			return 0, reason
		}
		return 1 - claimed, nil
	}}
	for index, step := range []struct {
		after     time.Duration
		reason    error
		isNewRoom bool
		logged    string
	}{
		{0, nil, false, ""},
		{0, errors.New("10%"), false, "reason=10%"},
		{time.Second, errors.New("20%"), false, ""},
		{time.Minute, errors.New("90%"), false, "reason=90%"},
		{time.Hour, errors.New("90%"), false, ""},
		{time.Hour, nil, true, "again"},
		{time.Hour, nil, false, ""},
	} {
		logs.Reset()
		reason = step.reason
		isNewRoom := gate.Watch(0, start.Add(step.after), log)
		if isNewRoom != step.isNewRoom || (logs.Len() == 0) != (step.logged == "") || !strings.Contains(logs.String(), step.logged) {
			t.Errorf("step %d gives %v, and logs %q", index, isNewRoom, &logs)
		}
	}

	// The scheduler finds no room between two calls of Watch.
	if gate.Headroom(1, start) != 0 || !gate.Watch(0, start, log) {
		t.Error("the scheduler is not prompted")
	}
}

func TestWatchGivesEachReasonOnce(t *testing.T) {
	absent := func(uint64, int) (int, error) { return 0, errors.New("absent") }
	for want, room := range map[string]Room{
		"reason=absent\n": absent,
		`reason="no files for 32 GiB\nno files for 64 GiB"`: prover{}.room,
	} {
		var logs strings.Builder
		gate := Gate{Room: room, Sizes: []uint64{small, large}}
		if gate.Watch(0, start, slog.New(slog.NewTextHandler(&logs, nil))); !strings.Contains(logs.String(), want) {
			t.Errorf("the log has %q", &logs)
		}
	}
}

func TestOnlyTasksOfAProvableSizeAreKept(t *testing.T) {
	const unknown = 1
	tasks := []uint64{small, large, unknown}
	for _, test := range []struct {
		prover  prover
		want    []uint64
		queries int
	}{
		{prover{}, nil, 0},
		{prover{small: 1, large: 0}, tasks, 0},
		{prover{large: 1}, []uint64{large, unknown}, 3},
	} {
		queries := 0
		got := Provable(&Gate{Room: test.prover.room, Sizes: []uint64{small, large}}, tasks, func(task uint64) (uint64, error) {
			if queries++; task == unknown {
				return 0, errors.New("the chain does not answer")
			}
			return task, nil
		})
		if !slices.Equal(got, test.want) || queries != test.queries {
			t.Errorf("%v keeps %v after %d queries", test.prover, got, queries)
		}
	}
}

func TestMarketWorkNeedsEveryKindAtEverySize(t *testing.T) {
	poRep, snap := prover{small: 10, large: 10}, prover{small: 5}
	market := ForAll([]uint64{small, large}, poRep.room, snap.room)
	if room, err := market(0, 0); room != 0 || err == nil || err.Error() != "no files for 64 GiB" {
		t.Errorf("there is room for %d, %v", room, err)
	}
	snap[large] = 7
	if room, err := market(0, 1); room != 4 || err != nil {
		t.Errorf("there is room for %d, %v", room, err)
	}
}
