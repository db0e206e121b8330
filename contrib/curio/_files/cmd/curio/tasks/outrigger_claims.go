package tasks

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/filecoin-project/go-state-types/abi"

	"github.com/filecoin-project/curio/harmony/harmonydb"
	"github.com/filecoin-project/curio/harmony/harmonytask"
	"github.com/filecoin-project/curio/harmony/taskhelp"
	"github.com/filecoin-project/curio/lib/outrigger/claims"
	"github.com/filecoin-project/curio/tasks/proofshare"
	"github.com/filecoin-project/curio/tasks/seal"
	"github.com/filecoin-project/curio/tasks/snap"
	"github.com/filecoin-project/curio/tasks/window"
	"github.com/filecoin-project/curio/tasks/winning"

	"outrigger"
)

// gateWatchPeriod is short beside the seconds that a WinningPoSt can spare.
const gateWatchPeriod = 250 * time.Millisecond

// claimRule is a claims.Gate, or for WindowPoSts the claims.Partitions.
type claimRule interface {
	Headroom(inHand int, now time.Time) int
	AtMax(inHand int, now time.Time) bool
	NoteClaim(now time.Time)
	Watch(inHand int, now time.Time, log *slog.Logger) (isNewRoom bool)
}

// gate wraps each task that needs a prover, so that the scheduler claims it only if there is one.
func (n *outriggerNode) gate(tasks []harmonytask.TaskInterface) []harmonytask.TaskInterface {
	if n == nil {
		return tasks
	}
	subsystems, sizes := &n.dependencies.Cfg.Subsystems, n.sectorSizes()
	poRep, update := claims.RoomFor(n.prover, outrigger.KindPoRep), claims.RoomFor(n.prover, outrigger.KindSnap)
	market := claims.ForAll(sizes, poRep, update)
	sealingCount := taskhelp.Max(0)

	tasks = slices.Clone(tasks)
	for index, task := range tasks {
		var gated *gatedTask
		switch task := task.(type) {
		case *seal.PoRepTask:
			gated = n.behind(&claims.Gate{Room: poRep, Sizes: sizes}, task, sealingCount)
		case *snap.ProveTask:
			gated = n.behind(&claims.Gate{Room: update, Sizes: sizes, AddsForMarket: subsystems.EnableRemoteProofs}, task, sealingCount)
		case *proofshare.TaskProvideSnark:
			gated = n.behind(&claims.Gate{Room: market}, task, sealingCount)
		case *proofshare.TaskRequestProofs:
			gated = n.behind(&claims.Gate{Room: market}, task, taskhelp.Max(0))
		case *window.WdPostTask:
			partitions := claims.NewPartitions(n.prover, &outriggerCluster{node: n, task: task}, sizes, subsystems.WindowPostMaxTasks, outriggerLog)
			task.UseOutrigger(partitions)
			gated = &gatedTask{task, gatedLimiter{taskhelp.Max(0), partitions}, partitions.Claimable}
		case *winning.WinPostTask:
			room := claims.RoomFor(n.prover, outrigger.KindWinningPoSt)
			gated = n.behind(&claims.Gate{Room: room, Sizes: sizes, Max: subsystems.WinningPostMaxTasks}, task, taskhelp.Max(0))
		default:
			continue
		}
		n.gated, tasks[index] = append(n.gated, gated), gated
		if withSector, hasSector := task.(sectorTask); hasSector {
			tasks[index] = gatedSectorTask{gated, withSector}
		}
	}
	return tasks
}

// behind puts a task behind a gate. count is of the tasks in hand.
func (n *outriggerNode) behind(gate *claims.Gate, task harmonytask.TaskInterface, count taskhelp.Limiter) *gatedTask {
	claimable := func(ids []int64) []int64 { return ids }
	if task, hasMiner := task.(minerTask); hasMiner {
		cluster := &outriggerCluster{node: n, task: task}
		claimable = func(ids []int64) []int64 { return claims.Provable(gate, ids, cluster.SectorSize) }
	}
	return &gatedTask{task, gatedLimiter{count, gate}, claimable}
}

// sectorSizes are those for which Curio fetches parameters: its miners', and the market's if proofshare is on.
func (n *outriggerNode) sectorSizes() (sizes []uint64) {
	for proofType := range n.dependencies.ProofTypes {
		if size, err := proofType.SectorSize(); err == nil {
			sizes = append(sizes, uint64(size))
		}
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// watch logs why a type of task is not being claimed, and prompts the scheduler when it can be again.
func (n *outriggerNode) watch(ctx context.Context, engine *harmonytask.TaskEngine) {
	if n == nil {
		return
	}
	n.engine.Store(engine)
	logs := make([]*slog.Logger, len(n.gated))
	for index, task := range n.gated {
		logs[index] = outriggerLog.With("task", task.TypeDetails().Name)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(gateWatchPeriod):
		}
		isNewRoom := false
		for index, task := range n.gated {
			isNewRoom = task.limiter.rule.Watch(task.limiter.Active(), time.Now(), logs[index]) || isNewRoom
		}
		if scheduler, hasEvents := n.scheduler(); hasEvents && isNewRoom {
			scheduler.ReconsiderWork()
		}
	}
}

// gatedTask is one of Curio's tasks with another rule for claiming it.
type gatedTask struct {
	harmonytask.TaskInterface
	limiter gatedLimiter
	// claimable narrows down the IDs of unclaimed tasks.
	claimable func([]int64) []int64
}

// sectorTask is what the scheduler looks for in a task, to record the task in its sector's history.
type sectorTask interface {
	GetSectorID(db *harmonydb.DB, taskID int64) (*abi.SectorID, error)
}

type gatedSectorTask struct {
	*gatedTask
	sectorTask
}

// TypeDetails puts the gate in the limiter, since the scheduler keeps CanAccept's answers for a minute.
func (t *gatedTask) TypeDetails() harmonytask.TaskTypeDetails {
	details := t.TaskInterface.TypeDetails()
	details.Max = t.limiter
	_, isWindow := t.TaskInterface.(*window.WdPostTask)
	_, isWinning := t.TaskInterface.(*winning.WinPostTask)
	if isWindow || isWinning {
		// A PoSt's task only reads and waits, so it must not queue for a core that sealing has booked.
		details.Cost.Cpu, details.Cost.Ram = 0, 0
	}
	if isWindow && !hasEventScheduler {
		details.MaxFailures, details.RetryWait = claims.MaxFailures, func(int) time.Duration { return claims.RetryWait }
	}
	return details
}

// CanAccept refuses too while there is no room, since the scheduler asks only this before it preempts other tasks
// for a PoSt.
func (t *gatedTask) CanAccept(ids []harmonytask.TaskID, engine *harmonytask.TaskEngine) ([]harmonytask.TaskID, error) {
	if t.limiter.Headroom() == 0 {
		return nil, nil
	}
	ids = convertIDs[harmonytask.TaskID](t.claimable(convertIDs[int64](ids)))
	if len(ids) == 0 {
		return nil, nil
	}
	return t.TaskInterface.CanAccept(ids, engine)
}

func convertIDs[To, From int64 | harmonytask.TaskID](ids []From) (converted []To) {
	for _, id := range ids {
		converted = append(converted, To(id))
	}
	return converted
}

// gatedLimiter counts the tasks in hand with Curio's own counter, and asks the rule how many more to claim.
type gatedLimiter struct {
	taskhelp.Limiter
	rule claimRule
}

func (l gatedLimiter) Headroom() int { return l.rule.Headroom(l.Active(), time.Now()) }

func (l gatedLimiter) AtMax() bool { return l.rule.AtMax(l.Active(), time.Now()) }

func (l gatedLimiter) Add(delta int) {
	if delta > 0 {
		l.rule.NoteClaim(time.Now())
	}
	l.Limiter.Add(delta)
}

func (l gatedLimiter) Instance() taskhelp.Limiter { return gatedLimiter{l.Limiter.Instance(), l.rule} }
