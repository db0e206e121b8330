package simulation

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"outrigger/internal/wire"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", 1, "how many seeds to run")
)

func failsWith(cause wire.Cause) *wire.Cause { return &cause }

type fault struct {
	name     string
	symptoms symptoms
	// latency and breaksDatabase are the database's symptoms.
	latency        time.Duration
	breaksDatabase bool
	// longest is how long it can last, or zero if it stays.
	longest time.Duration
	// stillProves says that a daemon with this fault can make a proof.
	stillProves bool
}

// isSurvivable says that a partition can be proved even if every node has the fault.
func (f fault) isSurvivable() bool { return f.longest > 0 || f.stillProves }

var faults = []fault{
	{name: "gone for good", symptoms: symptoms{isDown: true}},
	{name: "a restart", symptoms: symptoms{isDown: true}, longest: 20 * time.Second},
	{name: "a reboot", symptoms: symptoms{isDown: true}, longest: 6 * time.Minute},
	{name: "a deleted socket", symptoms: symptoms{isUnreachable: true}},
	{name: "frozen for good", symptoms: symptoms{isFrozen: true}},
	{name: "paused", symptoms: symptoms{isFrozen: true}, longest: 90 * time.Second},
	{name: "each job crashes it", symptoms: symptoms{crashes: true, failsAfter: 12 * time.Second}},
	{name: "deleted files", symptoms: symptoms{isUnready: true, failure: failsWith(wire.CauseParameters)}},
	{name: "a folder that is away", symptoms: symptoms{isUnready: true, failure: failsWith(wire.CauseParameters)}, longest: 40 * time.Second},
	{name: "a stalled file", symptoms: symptoms{isUnready: true, isStalled: true}},
	{name: "benched cards", symptoms: symptoms{isUnready: true, failure: failsWith(wire.CauseDevice)}},
	{name: "stopping", symptoms: symptoms{isUnready: true, failure: failsWith(wire.CauseStopping)}, longest: 5 * time.Minute},
	{name: "wrongly not ready", symptoms: symptoms{isUnready: true}, stillProves: true},
	{name: "ready, with too little memory", symptoms: symptoms{failure: failsWith(wire.CauseMemory)}},
	{name: "ready, with an unfinished file", symptoms: symptoms{failure: failsWith(wire.CauseParameters), failsAfter: 2 * time.Second}},
	{name: "ready, and each proof fails late", symptoms: symptoms{failure: failsWith(wire.CauseDevice), failsAfter: proofTime}},
	{name: "ready, and calls each request bad", symptoms: symptoms{failure: failsWith(wire.CauseInput)}},
	{name: "a full queue", symptoms: symptoms{isFull: true}},
	{name: "requests wait unread", symptoms: symptoms{leavesUnread: 70 * time.Second}, stillProves: true},
	{name: "a slow database", latency: 4 * time.Second, stillProves: true},
	{name: "a database that is away", breaksDatabase: true, longest: 2 * time.Minute},
}

// inflict returns at once. The fault begins after onset, and ends after length, unless that is zero, or with heal.
func (c *cluster) inflict(f fault, nodes []*node, onset, length time.Duration) (heal func()) {
	show := func(f fault) {
		for _, n := range nodes {
			n.daemon.show(f.symptoms)
		}
		c.db.locked(func() { c.db.latency, c.db.isFailing = f.latency, f.breaksDatabase })
	}
	ctx, cancel := context.WithCancel(context.Background())
	healed := make(chan struct{})
	wait := func(length time.Duration) {
		select {
		case <-time.After(length):
		case <-ctx.Done():
		}
	}
	go func() {
		defer close(healed)
		wait(onset)
		show(f)
		if length == 0 {
			<-ctx.Done()
		}
		wait(length)
		show(fault{})
	}()
	return func() { cancel(); <-healed }
}

// The same two nodes go through one deadline after another, each with one fault. The seed decides the faults' order,
// victims, onsets and lengths, and the number of partitions. It does not decide the order of events in one instant.
func TestNoPartitionIsLostWhileEitherNodeCouldProveIt(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		random := rand.New(rand.NewPCG(seed, 0))
		for _, scheduler := range schedulers {
			for _, hasStandbys := range []bool{false, true} {
				simulate(t, func(t *testing.T) {
					c := setup{scheduler: scheduler, nodeCount: 2, hasStandbys: hasStandbys}.start(t)
					for _, index := range random.Perm(len(faults)) {
						f := faults[index]
						for _, p := range c.deadlineWith(f, random) {
							isToBlame := f.breaksDatabase || f.symptoms.failure != nil && *f.symptoms.failure == wire.CauseInput
							if p.isLost() || scheduler.hasEvents && p.failures > 0 && !isToBlame {
								t.Errorf("seed %d, %s, standbys %v, %s: %v", seed, scheduler.name, hasStandbys, f.name, p)
							}
						}
					}
				})
			}
		}
	}
}

func (c *cluster) deadlineWith(f fault, random *rand.Rand) []partition {
	upTo := func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most) + 1)) }
	victims := c.nodes[random.IntN(len(c.nodes)):][:1]
	if f.isSurvivable() && random.IntN(3) > 0 {
		victims = c.nodes
	}
	// The fault begins before the deadline opens, or while its first partitions are being read or proved.
	const lead = 25 * time.Second
	defer c.inflict(f, victims, upTo(lead+readTime+proofTime), f.longest/4+upTo(f.longest*3/4))()
	time.Sleep(lead)
	return c.await(c.open(1 + random.IntN(6)))
}

// This shows that the test above has teeth, and that each of these faults needs the hand-back.
func TestWithoutHandingBackAPartitionIsLost(t *testing.T) {
	for _, f := range faults {
		if !slices.Contains([]string{"gone for good", "a stalled file", "ready, and each proof fails late"}, f.name) {
			continue
		}
		for _, neverHandsBack := range []bool{false, true} {
			simulate(t, func(t *testing.T) {
				c := setup{scheduler: eventful, nodeCount: 2, neverHandsBack: neverHandsBack}.start(t)
				defer c.inflict(f, c.nodes[:1], readTime+time.Second, 0)()
				if partitions := c.await(c.open(2)); slices.ContainsFunc(partitions, partition.isLost) != neverHandsBack {
					t.Errorf("%s, never handing back %v: %v", f.name, neverHandsBack, partitions)
				}
			})
		}
	}
}
