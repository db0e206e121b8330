package window

import (
	"context"
	"time"

	"github.com/filecoin-project/go-state-types/dline"

	"github.com/filecoin-project/curio/build"
)

// withOutriggerDeadline tells Outrigger how long the partition has, so that it can start the fallback in time. The
// time is counted in epochs from now and not by the clock, so it ends no sooner than Curio's own cancellation.
func (t *WdPostTask) withOutriggerDeadline(ctx context.Context, deadline *dline.Info, isTest bool) (context.Context, func()) {
	if isTest || !t.cuzkClient.IsOutrigger() {
		return ctx, func() {}
	}
	epochsLeft := max(deadline.Close-deadline.CurrentEpoch, 0) + 1
	return context.WithTimeout(ctx, time.Duration(epochsLeft)*time.Duration(build.BlockDelaySecs)*time.Second)
}
