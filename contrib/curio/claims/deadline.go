package claims

import (
	"errors"
	"fmt"
	"math"
	"time"
)

var errClosed = errors.New("the deadline has closed")

// Deadline says when a partition is due.
type Deadline struct {
	// Height is the chain's, and ClosesAt is an epoch.
	Height, ClosesAt int64
	Epoch            time.Duration
	// IsTest is for a task of `curio test`, which proves a deadline whether or not it is open.
	IsTest bool
}

// timeLeft is counted in epochs from now and not by the clock, so it ends no sooner than Curio's own cancellation.
//
// It fails if the deadline has closed. The partitions that an outage has left unclaimed are claimed oldest first,
// and Curio would work on each at every one of its attempts, while the open deadline's waited.
func (d Deadline) timeLeft() (time.Duration, error) {
	switch {
	case d.IsTest:
		return math.MaxInt64, nil
	case d.Height > d.ClosesAt:
		return 0, fmt.Errorf("%w: that was at epoch %d, and the chain is at %d", errClosed, d.ClosesAt, d.Height)
	}
	return time.Duration(d.ClosesAt-d.Height+1) * d.Epoch, nil
}
