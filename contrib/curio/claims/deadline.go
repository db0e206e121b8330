package claims

import (
	"fmt"
	"time"
)

// TimeLeft is how long a claimed partition has, given the chain's height and the epoch at which its deadline closes.
// It is counted in epochs from now and not by the clock, so it ends no sooner than Curio's own cancellation.
//
// It fails if the deadline has closed. The partitions that an outage has left unclaimed are claimed oldest first,
// and Curio would work on each for a second at each of its five attempts, while the open deadline's waited.
func TimeLeft(height, closesAt int64, epoch time.Duration) (time.Duration, error) {
	if height > closesAt {
		return 0, fmt.Errorf("the deadline closed at epoch %d, and the chain is at %d", closesAt, height)
	}
	return time.Duration(closesAt-height+1) * epoch, nil
}
