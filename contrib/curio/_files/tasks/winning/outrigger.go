package winning

import (
	"context"
	"time"

	"github.com/filecoin-project/go-state-types/abi"

	"github.com/filecoin-project/curio/harmony/harmonytask"
)

// outriggerEpochCheckTimeout is small beside the time that a block can spare.
const outriggerEpochCheckTimeout = time.Second

// isTooLateWithOutrigger says whether the chain has reached the task's epoch already. If it cannot tell, it says no.
//
// The patch leaves these tasks unclaimed while nothing can prove them, so several may start together after an outage.
// Their blocks would earn nothing. Worse, if two epochs in a row were won, the later block's parents would omit the
// earlier block, which is the consensus fault of parent grinding. Curio checks for that only as it creates a task.
func (t *WinPostTask) isTooLateWithOutrigger(taskID harmonytask.TaskID) bool {
	if !t.cuzkClient.IsOutrigger() {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), outriggerEpochCheckTimeout)
	defer cancel()
	var epoch abi.ChainEpoch
	if t.db.QueryRow(ctx, `SELECT epoch FROM mining_tasks WHERE task_id = $1`, taskID).Scan(&epoch) != nil {
		return false
	}
	head, err := t.api.ChainHead(ctx)
	if err != nil || head.Height() < epoch {
		return false
	}
	log.Warnw("not mining an epoch that has passed", "epoch", epoch, "head", head.Height())
	return true
}
