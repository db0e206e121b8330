package tasks

import (
	"context"
	"sync"
	"time"

	"github.com/filecoin-project/go-address"

	"github.com/filecoin-project/curio/harmony/harmonydb"
	"github.com/filecoin-project/curio/harmony/harmonytask"

	"github.com/filecoin-project/lotus/chain/types"
)

// These bound calls that the scheduler's own thread may make.
const (
	minerInfoTimeout = 2 * time.Second
	overdueTimeout   = 30 * time.Second
)

// eventScheduler is what the patch adds to the scheduler from v1.28.3. An earlier one polls, and counts every failure.
type eventScheduler interface {
	ReconsiderWork()
	Excuse(taskType string, id harmonytask.TaskID)
}

var _, hasEventScheduler = any((*harmonytask.TaskEngine)(nil)).(eventScheduler)

// scheduler returns false until the scheduler has started, and if it polls.
func (n *outriggerNode) scheduler() (eventScheduler, bool) {
	engine := n.engine.Load()
	scheduler, hasEvents := any(engine).(eventScheduler)
	return scheduler, hasEvents && engine != nil
}

// minerTask is a task for one of the cluster's own miners.
type minerTask interface {
	harmonytask.TaskInterface
	GetSpid(db *harmonydb.DB, taskID int64) string
}

// outriggerCluster is the claims package's Cluster, for one type of task.
type outriggerCluster struct {
	node *outriggerNode
	task minerTask
	// minerSizes keeps each miner's sector size by its number, so that the chain is asked once.
	minerSizes sync.Map
}

func (c *outriggerCluster) SectorSize(task int64) (uint64, error) {
	number := c.task.GetSpid(c.node.dependencies.DB, task)
	if size, isKnown := c.minerSizes.Load(number); isKnown {
		return size.(uint64), nil
	}
	miner, err := address.NewFromString(address.MainnetPrefix + "0" + number)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), minerInfoTimeout)
	defer cancel()
	info, err := c.node.dependencies.Chain.StateMinerInfo(ctx, miner, types.EmptyTSK)
	if err != nil {
		return 0, err
	}
	c.minerSizes.Store(number, uint64(info.SectorSize))
	return uint64(info.SectorSize), nil
}

// UnclaimedFor goes by update_time, which Curio sets when it creates a task and when a run of it ends.
func (c *outriggerCluster) UnclaimedFor(least time.Duration, tasks []int64) (waiting []int64, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), overdueTimeout)
	defer cancel()
	err := c.node.dependencies.DB.Select(ctx, &waiting, `SELECT id FROM harmony_task
		WHERE id = ANY($1) AND owner_id IS NULL AND update_time <= CURRENT_TIMESTAMP - $2 * INTERVAL '1 second'`,
		tasks, least.Seconds())
	return waiting, err
}

func (c *outriggerCluster) Excuse(task int64) {
	if scheduler, hasEvents := c.node.scheduler(); hasEvents {
		scheduler.Excuse(c.task.TypeDetails().Name, harmonytask.TaskID(task))
	}
}
