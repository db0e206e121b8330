package tasks

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/filecoin-project/go-address"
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

	"github.com/filecoin-project/lotus/chain/types"

	"outrigger"
)

const (
	// gateWatchPeriod is short beside the seconds that a WinningPoSt can spare.
	gateWatchPeriod = 250 * time.Millisecond
	// minerInfoTimeout bounds a call that the scheduler's own thread may make.
	minerInfoTimeout = 2 * time.Second
)

// gate wraps each task that needs a prover, so that the scheduler claims it only if there is one.
func (n *outriggerNode) gate(tasks []harmonytask.TaskInterface) []harmonytask.TaskInterface {
	if n == nil {
		return tasks
	}
	subsystems, sizes := &n.dependencies.Cfg.Subsystems, n.sectorSizes()
	poRep, update := n.roomFor(outrigger.KindPoRep), n.roomFor(outrigger.KindSnap)
	market := claims.ForAll(sizes, poRep, update)
	sealingCount, sizeOfMiner := taskhelp.Max(0), n.minerSizes()

	tasks = slices.Clone(tasks)
	for index, task := range tasks {
		var gate *claims.Gate
		count := taskhelp.Max(0)
		switch task.(type) {
		case *seal.PoRepTask:
			gate, count = &claims.Gate{Room: poRep, Sizes: sizes}, sealingCount
		case *snap.ProveTask:
			gate, count = &claims.Gate{Room: update, Sizes: sizes, AddsForMarket: subsystems.EnableRemoteProofs}, sealingCount
		case *proofshare.TaskProvideSnark:
			gate, count = &claims.Gate{Room: market}, sealingCount
		case *proofshare.TaskRequestProofs:
			gate = &claims.Gate{Room: market}
		case *window.WdPostTask:
			overflow := claims.PartitionOverflow(func(size uint64) bool { return n.prover.HasReadyDaemon(outrigger.KindWindowPoSt, size) })
			gate = &claims.Gate{Room: n.roomFor(outrigger.KindWindowPoSt), Sizes: sizes, Max: subsystems.WindowPostMaxTasks, Overflow: overflow}
		case *winning.WinPostTask:
			gate = &claims.Gate{Room: n.roomFor(outrigger.KindWinningPoSt), Sizes: sizes, Max: subsystems.WinningPostMaxTasks}
		default:
			continue
		}
		gated := &gatedTask{task, gatedLimiter{count, gate}, n.dependencies.DB, sizeOfMiner}
		n.gated, tasks[index] = append(n.gated, gated), gated
		if withSector, hasSector := task.(sectorTask); hasSector {
			tasks[index] = gatedSectorTask{gated, withSector}
		}
	}
	return tasks
}

func (n *outriggerNode) roomFor(kind outrigger.Kind) claims.Room {
	return func(sectorSize uint64, claimed int) (int, error) { return n.prover.Room(kind, sectorSize, claimed) }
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

// minerSizes returns a function that asks the chain for a miner's sector size, once. It takes the miner's number.
func (n *outriggerNode) minerSizes() func(string) (uint64, error) {
	var known sync.Map
	return func(number string) (uint64, error) {
		if size, isKnown := known.Load(number); isKnown {
			return size.(uint64), nil
		}
		miner, err := address.NewFromString(address.MainnetPrefix + "0" + number)
		if err != nil {
			return 0, err
		}
		ctx, cancel := context.WithTimeout(context.Background(), minerInfoTimeout)
		defer cancel()
		info, err := n.dependencies.Chain.StateMinerInfo(ctx, miner, types.EmptyTSK)
		if err != nil {
			return 0, err
		}
		known.Store(number, uint64(info.SectorSize))
		return uint64(info.SectorSize), nil
	}
}

// watch logs why a type of task is not being claimed, and prompts the scheduler when it can be again.
func (n *outriggerNode) watch(ctx context.Context, engine any) {
	if n == nil {
		return
	}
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
			isNewRoom = task.limiter.gate.Watch(task.limiter.Active(), time.Now(), logs[index]) || isNewRoom
		}
		// A scheduler that polls has no such method.
		if scheduler, canPrompt := engine.(interface{ ReconsiderWork() }); canPrompt && isNewRoom {
			scheduler.ReconsiderWork()
		}
	}
}

// gatedTask is one of Curio's tasks with another rule for claiming it.
type gatedTask struct {
	harmonytask.TaskInterface
	limiter     gatedLimiter
	db          *harmonydb.DB
	sizeOfMiner func(string) (uint64, error)
}

// sectorTask is what the scheduler looks for in a task, to record the task in its sector's history.
type sectorTask interface {
	GetSectorID(db *harmonydb.DB, taskID int64) (*abi.SectorID, error)
}

type gatedSectorTask struct {
	*gatedTask
	sectorTask
}

// minerTask is a task for one of the cluster's own miners.
type minerTask interface {
	GetSpid(db *harmonydb.DB, taskID int64) string
}

// TypeDetails puts the gate in the limiter, since the scheduler keeps CanAccept's answers for a minute.
func (t *gatedTask) TypeDetails() harmonytask.TaskTypeDetails {
	details := t.TaskInterface.TypeDetails()
	details.Max = t.limiter
	return details
}

// CanAccept refuses too while there is no room, since the scheduler asks only this before it preempts other tasks
// for a PoSt.
func (t *gatedTask) CanAccept(ids []harmonytask.TaskID, engine *harmonytask.TaskEngine) ([]harmonytask.TaskID, error) {
	if t.limiter.Headroom() == 0 {
		return nil, nil
	}
	if task, hasMiner := t.TaskInterface.(minerTask); hasMiner {
		ids = claims.Provable(t.limiter.gate, ids, func(id harmonytask.TaskID) (uint64, error) {
			return t.sizeOfMiner(task.GetSpid(t.db, int64(id)))
		})
	}
	if len(ids) == 0 {
		return nil, nil
	}
	return t.TaskInterface.CanAccept(ids, engine)
}

// gatedLimiter counts the tasks in hand with Curio's own counter, and asks the gate how many more to claim.
type gatedLimiter struct {
	taskhelp.Limiter
	gate *claims.Gate
}

func (l gatedLimiter) Headroom() int { return l.gate.Headroom(l.Active(), time.Now()) }

func (l gatedLimiter) AtMax() bool { return l.gate.AtMax(l.Active(), time.Now()) }

func (l gatedLimiter) Add(delta int) {
	if delta > 0 {
		l.gate.NoteClaim(time.Now())
	}
	l.Limiter.Add(delta)
}

func (l gatedLimiter) Instance() taskhelp.Limiter { return gatedLimiter{l.Limiter.Instance(), l.gate} }
