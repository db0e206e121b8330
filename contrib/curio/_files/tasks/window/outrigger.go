package window

import (
	"context"
	"time"

	"github.com/filecoin-project/go-state-types/dline"

	"github.com/filecoin-project/curio/build"
	"github.com/filecoin-project/curio/lib/outrigger/claims"
)

// withOutriggerDeadline tells Outrigger how long the partition has, so that it can start the fallback in time. It
// fails if the deadline has closed.
func (t *WdPostTask) withOutriggerDeadline(ctx context.Context, deadline *dline.Info, isTest bool) (context.Context, func(), error) {
	if isTest || !t.cuzkClient.IsOutrigger() {
		return ctx, func() {}, nil
	}
	left, err := claims.TimeLeft(int64(deadline.CurrentEpoch), int64(deadline.Close), time.Duration(build.BlockDelaySecs)*time.Second)
	if err != nil {
		return nil, nil, err
	}
	ctx, release := context.WithTimeout(ctx, left)
	return ctx, release, nil
}
