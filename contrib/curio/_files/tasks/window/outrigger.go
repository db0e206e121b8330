package window

import (
	"time"

	"github.com/filecoin-project/go-state-types/dline"

	"github.com/filecoin-project/curio/build"
	"github.com/filecoin-project/curio/lib/outrigger/claims"
)

// outriggerPartitions spares the file that declares WdPostTask an import.
type outriggerPartitions = claims.Partitions

// UseOutrigger must be called before the scheduler starts.
func (t *WdPostTask) UseOutrigger(partitions *claims.Partitions) { t.outrigger = partitions }

func outriggerDeadline(deadline *dline.Info, isTest bool) claims.Deadline {
	return claims.Deadline{
		Height: int64(deadline.CurrentEpoch), ClosesAt: int64(deadline.Close),
		Epoch: time.Duration(build.BlockDelaySecs) * time.Second, IsTest: isTest,
	}
}
