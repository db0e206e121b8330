package claims

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"outrigger"
)

const (
	// Patience is how long a node keeps a partition that it is not proving, and the [outrigger.Config.Patience] that
	// its client needs. A daemon restarts in less.
	Patience = 30 * time.Second
	// pause is how long a node leaves a partition to the others once it has let it go. It would otherwise win the race
	// for it, being the first to know. It spans several of the others' overflows.
	pause = 30 * time.Second
	// overdue is how long a partition stays unclaimed before a daemon that is not ready may try it. It is also how long
	// that daemon has, which is thrice what a first proof takes on a small rig.
	overdue = 3 * time.Minute
	// memory is how long a node remembers a partition. A deadline is open for half as long.
	memory = time.Hour
)

// Before v1.28.3 Curio cannot take a task back without counting a failure. These give a partition more attempts than
// any number of nodes can spend in the 30 minutes of its deadline.
const (
	RetryWait   = 10 * time.Second
	MaxFailures = 200
)

// Cluster is what [Partitions] needs of Curio. A task is known by its ID.
type Cluster interface {
	SectorSize(task int64) (uint64, error)
	// UnclaimedFor returns those of the tasks that have had no owner for so long.
	UnclaimedFor(least time.Duration, tasks []int64) ([]int64, error)
	// Excuse keeps the failure with which a running task is about to end from being counted, if Curio allows that.
	Excuse(task int64)
}

// Partitions is a node's rule for WindowPoSt tasks. It is safe for concurrent use.
//
// A node claims a partition that one of its provers is ready for, unless it has just let that partition go. Failing
// that it takes a *trial*: an overdue partition, in case its daemon is wrong about not being ready. It has one trial
// at a time, and one for each partition.
type Partitions struct {
	gate    *Gate
	prover  *outrigger.Client
	cluster Cluster
	log     *slog.Logger

	mu      sync.Mutex
	records map[int64]record
	// trials counts those in hand.
	trials int
}

// record is what a node remembers of a partition.
type record struct {
	updatedAt time.Time
	// pausedUntil is zero once the scheduler has been told that the pause is over.
	pausedUntil time.Time
	// isOverdue says that the scheduler has been offered it for a trial.
	isOverdue bool
	hadTrial  bool
}

func (r record) isPaused() bool { return time.Now().Before(r.pausedUntil) }

// NewPartitions takes the sizes and the limit of a [Gate].
func NewPartitions(prover *outrigger.Client, cluster Cluster, sizes []uint64, limit int, log *slog.Logger) *Partitions {
	hasReadyDaemon := func(size uint64) bool { return prover.HasReadyDaemon(outrigger.KindWindowPoSt, size) }
	gate := &Gate{Room: RoomFor(prover, outrigger.KindWindowPoSt), Sizes: sizes, Max: limit, Overflow: partitionOverflow(hasReadyDaemon)}
	return &Partitions{gate: gate, prover: prover, cluster: cluster, log: log, records: map[int64]record{}}
}

// Headroom is the gate's, but has room for a trial, since the scheduler shows no task to a node without room.
func (p *Partitions) Headroom(inHand int, now time.Time) int {
	room := p.gate.Headroom(inHand, now)
	if inHand == 0 && p.prover.HasLiveDaemon() {
		return max(room, 1)
	}
	return room
}

// AtMax says whether the scheduler should pass over the partitions.
func (p *Partitions) AtMax(inHand int, now time.Time) bool { return p.Headroom(inHand, now) == 0 }

// NoteClaim records that the node has claimed a partition.
func (p *Partitions) NoteClaim(now time.Time) { p.gate.NoteClaim(now) }

// Watch is [Gate.Watch], and also counts the end of a pause as new room.
func (p *Partitions) Watch(inHand int, now time.Time, log *slog.Logger) (isNewRoom bool) {
	isNewRoom = p.gate.Watch(inHand, now, log)
	p.mu.Lock()
	defer p.mu.Unlock()
	for task, known := range p.records {
		if now.Sub(known.updatedAt) > memory {
			delete(p.records, task)
		} else if !known.pausedUntil.IsZero() && !now.Before(known.pausedUntil) {
			known.pausedUntil = time.Time{}
			p.records[task], isNewRoom = known, true
		}
	}
	return isNewRoom
}

// Claimable returns those of the unclaimed tasks that the node would take.
func (p *Partitions) Claimable(tasks []int64) []int64 {
	tasks = slices.DeleteFunc(slices.Clone(tasks), func(task int64) bool { return p.record(task).isPaused() })
	provable := Provable(p.gate, tasks, p.cluster.SectorSize)
	untried := slices.DeleteFunc(slices.Clone(tasks), func(task int64) bool {
		return slices.Contains(provable, task) || p.record(task).hadTrial
	})
	if len(untried) == 0 || p.hasTrialInHand() || !p.prover.HasLiveDaemon() {
		return provable
	}
	waiting, err := p.cluster.UnclaimedFor(overdue, untried)
	if err != nil {
		p.log.Warn("cannot tell whether a partition is overdue", "error", err.Error())
	}
	if len(waiting) == 0 {
		return provable
	}
	oldest := slices.Min(waiting)
	p.update(oldest, func(r *record) { r.isOverdue = true })
	return append(provable, oldest)
}

func (p *Partitions) hasTrialInHand() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.trials > 0
}

func (p *Partitions) record(task int64) record {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.records[task]
}

// update holds the lock while change runs.
func (p *Partitions) update(task int64, change func(*record)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.records[task]
	change(&known)
	known.updatedAt = time.Now()
	p.records[task] = known
}
