package winning

import (
	"context"
	"time"

	"github.com/filecoin-project/go-state-types/abi"

	"github.com/filecoin-project/curio/harmony/harmonytask"
)

// outriggerEpochCheckTimeout is small beside the time that a block can spare.
const outriggerEpochCheckTimeout = time.Second

// isTooLateWithOutrigger says whether the chain has reached the task's epoch and the miner has a task for a later one.
// If it cannot tell, it says no.
//
// The patch leaves these tasks unclaimed while nothing can prove them, and has a claimed one wait for its daemon, so a
// task may start or finish after the next has been created. Its block would earn nothing. Worse, if both epochs were
// won, the later block's parents would omit the earlier block, which is the consensus fault of parent grinding. Curio
// checks for that only as it creates a task, and only against blocks that it has recorded. So the patch asks as a task
// starts, and again just before its block is recorded.
func (t *WinPostTask) isTooLateWithOutrigger(taskID harmonytask.TaskID) bool {
	if !t.cuzkClient.IsOutrigger() {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), outriggerEpochCheckTimeout)
	defer cancel()
	// There is no row unless a later task exists, so a block that is on time costs no call to the chain.
	var epoch abi.ChainEpoch
	err := t.db.QueryRow(ctx, `SELECT own.epoch FROM mining_tasks own WHERE own.task_id = $1
		AND EXISTS (SELECT 1 FROM mining_tasks later WHERE later.sp_id = own.sp_id AND later.epoch > own.epoch)`, taskID).Scan(&epoch)
	if err != nil {
		return false
	}
	// A node whose clock is ahead creates tasks early, so the later task alone proves nothing.
	head, err := t.api.ChainHead(ctx)
	if err != nil || head.Height() < epoch {
		return false
	}
	log.Warnw("not mining an epoch that has passed", "epoch", epoch, "head", head.Height())
	return true
}
