package winning

import (
	"context"
	"time"

	"github.com/filecoin-project/curio/build"
	"github.com/filecoin-project/curio/harmony/harmonytask"
	"github.com/filecoin-project/curio/lib/outrigger/guard"
)

// untilOutriggersEpochEnds spares the file that makes the proof an import.
var untilOutriggersEpochEnds = guard.UntilEpochEnds

// newOutriggerGuard returns nil if the node does not use Outrigger.
func (t *WinPostTask) newOutriggerGuard(taskID harmonytask.TaskID, base MiningBase) *guard.Task {
	if !t.cuzkClient.IsOutrigger() {
		return nil
	}
	return &guard.Task{
		Epoch: int64(base.epoch()), BlockTime: base.baseTime(), BaseTime: base.ComputeTime,
		EpochLength:      time.Duration(build.BlockDelaySecs) * time.Second,
		PropagationDelay: time.Duration(build.PropagationDelaySecs) * time.Second,
		Look: func(ctx context.Context) (records guard.Records, _ error) {
			var ageMillis int64
			err := t.db.QueryRow(ctx, `SELECT (EXTRACT(EPOCH FROM CURRENT_TIMESTAMP - task.posted_time) * 1000)::bigint,
				EXISTS (SELECT 1 FROM mining_tasks later WHERE later.sp_id = own.sp_id AND later.epoch > own.epoch),
				EXISTS (SELECT 1 FROM mining_tasks rival
					WHERE rival.sp_id = own.sp_id AND rival.epoch > $2 AND rival.epoch <> own.epoch AND rival.won
					AND (rival.submitted_at IS NOT NULL OR EXISTS (SELECT 1 FROM harmony_task WHERE id = rival.task_id)))
				FROM mining_tasks own JOIN harmony_task task ON task.id = own.task_id WHERE own.task_id = $1`,
				taskID, int64(base.TipSet.Height())).Scan(&ageMillis, &records.HasLaterTask, &records.HasRivalBlock)
			records.Age = time.Duration(ageMillis) * time.Millisecond
			return records, err
		},
		Head: func(ctx context.Context) (int64, error) {
			head, err := t.api.ChainHead(ctx)
			if err != nil {
				return 0, err
			}
			return int64(head.Height()), nil
		},
	}
}

func isStoppedByOutrigger(ctx context.Context, task *guard.Task) bool {
	reason := task.WhyNot(ctx)
	if reason != nil {
		log.Warnw("not mining this epoch", "epoch", task.Epoch, "reason", reason.Error())
	}
	return reason != nil
}
