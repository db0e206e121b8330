package outrigger

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// sealingBackoff is how long a daemon counts as unable to seal after it has failed a sealing job.
const sealingBackoff = time.Minute

// whyNot returns nil if a job that is sent to the daemon now is likely to be proved, and otherwise the reason.
func (c *connector) whyNot(state *connectionState, wanted circuit) error {
	switch {
	case state.conn == nil:
		return cmp.Or(state.err, fmt.Errorf("%w: the daemon at %s has not answered yet", ErrUnavailable, c.address))
	case !state.isUp():
		return c.lostError(state.conn.Err())
	}
	err := state.status.whyNot(wanted)
	if failedAt := c.sealingFailedAt.Load(); err == nil && wanted.kind.isSealing() && failedAt != nil && time.Since(*failedAt) <= sealingBackoff {
		err = errors.New("it has failed a sealing job within the last minute")
	}
	if err != nil {
		return fmt.Errorf("outrigger: the daemon at %s is not ready: %w", c.address, err)
	}
	return nil
}

func (s Status) whyNot(wanted circuit) error {
	ids := wanted.ids()
	for _, id := range ids {
		if s.Readiness[id].Ready {
			return nil
		}
	}
	if len(ids) != 1 {
		return fmt.Errorf("it can prove %s at no sector size", wanted.kind)
	}
	return fmt.Errorf("%s: %s", ids[0], s.Readiness[ids[0]].Reason)
}
