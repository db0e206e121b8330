package claims

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"outrigger"
)

const (
	// reasonPeriod limits the log while the reason keeps changing, as it does during a download.
	reasonPeriod = time.Minute
	// daemonOverflow is long enough for other nodes to claim a task. They usually hear of it at once, or within a
	// poll of 3 seconds.
	daemonOverflow = 10 * time.Second
	// fallbackOverflow is longer, since ffiselect takes minutes over a partition and makes one at a time on each GPU.
	// At a daemon's pace the node would take as many as any other, and they would wait here past their deadline.
	fallbackOverflow = time.Minute
)

// Room says how many more proofs of one sector size to take on.
type Room func(sectorSize uint64, claimed int) (int, error)

// RoomFor is a client's Room for one kind.
func RoomFor(prover *outrigger.Client, kind outrigger.Kind) Room {
	return func(sectorSize uint64, claimed int) (int, error) { return prover.Room(kind, sectorSize, claimed) }
}

// Gate is the rule for one type of task. It is safe for concurrent use.
type Gate struct {
	// Room is for the kind of proof that the tasks need.
	Room Room
	// Sizes are the sector sizes of the node's miners. If there are none, any size counts.
	Sizes []uint64
	// Max is the operator's limit on the tasks in hand. Zero or less means none.
	Max int
	// Overflow, if set, says how long the node leaves tasks to other nodes once it has all that it has room for.
	// After that it claims as many again, so that a task that is slow or stuck holds up no other.
	Overflow func(sectorSize uint64) time.Duration
	// AddsForMarket says that the node must go on adding tasks that it cannot prove, since it buys their proofs.
	AddsForMarket bool

	mu        sync.Mutex
	lastClaim time.Time
	// wasFull says that there has been no headroom at some time since Watch last found some.
	wasFull bool
	// loggedReason is why nothing could prove the tasks at loggedAt. It is empty while something can.
	loggedReason string
	loggedAt     time.Time
}

// partitionOverflow gives [Gate.Overflow] for WindowPoSts. A node without a ready daemon waits longer.
func partitionOverflow(hasReadyDaemon func(sectorSize uint64) bool) func(uint64) time.Duration {
	return func(sectorSize uint64) time.Duration {
		if hasReadyDaemon(sectorSize) {
			return daemonOverflow
		}
		return fallbackOverflow
	}
}

// Headroom is how many more tasks to claim.
func (g *Gate) Headroom(inHand int, now time.Time) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	room, _ := g.headroom(inHand, now)
	return room
}

// AtMax says whether the scheduler should pass over this type of task, which also keeps it from adding new ones.
func (g *Gate) AtMax(inHand int, now time.Time) bool {
	return !g.AddsForMarket && g.Headroom(inHand, now) == 0
}

// headroom also says why, if nothing can prove a task of any size.
func (g *Gate) headroom(inHand int, now time.Time) (int, error) {
	most, isProvable := 0, false
	var reasons []error
	for _, size := range orAnySize(g.Sizes) {
		counted := inHand
		if g.Overflow != nil && now.Sub(g.lastClaim) >= g.Overflow(size) {
			counted = 0
		}
		room, err := g.Room(size, counted)
		most, isProvable, reasons = max(most, room), isProvable || err == nil, append(reasons, err)
	}
	if g.Max > 0 {
		most = min(most, max(g.Max-inHand, 0))
	}
	g.wasFull = g.wasFull || most == 0
	if isProvable {
		return most, nil
	}
	// Every sector size may give the same reason, such as an absent daemon. It is reported once.
	return 0, errors.Join(slices.CompactFunc(reasons, func(a, b error) bool { return a.Error() == b.Error() })...)
}

// NoteClaim records that the node has claimed a task.
func (g *Gate) NoteClaim(now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lastClaim = now
}

// Watch is to be called often. It logs when the tasks stop or start being provable. It returns whether room has
// appeared since a task may have been turned away, which the scheduler does not notice until its next poll.
func (g *Gate) Watch(inHand int, now time.Time, log *slog.Logger) (isNewRoom bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	room, err := g.headroom(inHand, now)
	switch {
	case err == nil && g.loggedReason != "":
		g.loggedReason = ""
		log.Info("claiming tasks of this type again")
	case err != nil && (g.loggedReason == "" || err.Error() != g.loggedReason && now.Sub(g.loggedAt) >= reasonPeriod):
		g.loggedReason, g.loggedAt = err.Error(), now
		log.Warn("claiming no tasks of this type, since nothing can prove them", "reason", g.loggedReason)
	}
	isNewRoom = room > 0 && g.wasFull
	g.wasFull = room == 0
	return isNewRoom
}

// Provable returns the tasks whose sector size can be proved. sizeOf costs a query, so it is called only while
// some of the node's sizes can be proved and others cannot. A task whose size it cannot find is kept.
func Provable[Task any](g *Gate, tasks []Task, sizeOf func(Task) (uint64, error)) []Task {
	isUnprovable := func(size uint64) bool {
		_, err := g.Room(size, 0)
		return err != nil
	}
	sizes := orAnySize(g.Sizes)
	switch provable := slices.DeleteFunc(slices.Clone(sizes), isUnprovable); len(provable) {
	case 0:
		return nil
	case len(sizes):
		return tasks
	}
	return slices.DeleteFunc(slices.Clone(tasks), func(task Task) bool {
		size, err := sizeOf(task)
		return err == nil && isUnprovable(size)
	})
}

// ForAll is the Room for work whose kind and sector size are not known until it has been claimed, as a market's
// are not. It is the least room of all the kinds at all the sizes, whichever size it is asked for.
func ForAll(sizes []uint64, kinds ...Room) Room {
	return func(_ uint64, claimed int) (int, error) {
		var rooms []int
		for _, kind := range kinds {
			for _, size := range orAnySize(sizes) {
				room, err := kind(size, claimed)
				if err != nil {
					return 0, err
				}
				rooms = append(rooms, room)
			}
		}
		return slices.Min(rooms), nil
	}
}

func orAnySize(sizes []uint64) []uint64 {
	if len(sizes) == 0 {
		return []uint64{0}
	}
	return sizes
}
