package outrigger

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// daemon is the client's side of one daemon. Its poll writes the views, and everything else reads them.
type daemon struct {
	address address
	latest  atomic.Pointer[view]
	// pollNow brings the next poll forward.
	pollNow chan struct{}
	// statusWaiters counts the callers that wait for the whole status. Without one, a poll asks only for what changes.
	statusWaiters atomic.Int32
	// mustRedial makes the next poll connect as a call does. The poll's own connection can outlive the address.
	mustRedial atomic.Bool
	// uploading has a token for each kind while a request of that kind is being sent. Requests that shared a slow
	// link would all arrive late.
	uploading map[Kind]chan struct{}
	// sealingSent counts the PoReps and Snaps that have been sent in full and not answered.
	sealingSent atomic.Int32
}

// view is what one poll found. It never changes.
type view struct {
	// polledAt is when the poll began. It is zero until the first has ended.
	polledAt time.Time
	// replaced is closed when there is a later view.
	replaced chan struct{}
	// responsive ends when a poll gets no reply at all, or the client is closed. Every call to the daemon ends with
	// it. A daemon that merely refuses the poll keeps its calls, since it may be full or finishing them.
	responsive context.Context

	// err is nil if the daemon is alive. If not, lostAt is when that was first found, or when the client was made.
	err    error
	lostAt time.Time

	// These are set if the daemon is alive. ownSealing is how many of its jobs were this client's PoReps and Snaps.
	// Unless it is a [daemon.freshView], status has only the keys of a [wire.Availability], and there is no statusJSON.
	status     Status
	statusJSON []byte
	ownSealing int
}

func newDaemon(address address) *daemon {
	d := &daemon{address: address, pollNow: make(chan struct{}, 1), uploading: map[Kind]chan struct{}{}}
	for _, kind := range kinds {
		d.uploading[kind] = make(chan struct{}, 1)
	}
	return d
}

func (d *daemon) view() *view { return d.latest.Load() }

func (d *daemon) publish(next view) {
	next.replaced = make(chan struct{})
	if previous := d.latest.Swap(&next); previous != nil {
		close(previous.replaced)
	}
}

// freshView waits for a poll that begins after this call does, unless the daemon is known not to reply.
func (d *daemon) freshView(ctx context.Context) (*view, error) {
	d.statusWaiters.Add(1)
	defer d.statusWaiters.Add(-1)
	for began := time.Now(); ; {
		latest := d.view()
		if !latest.polledAt.Before(began) || latest.err != nil && latest.responsive.Err() != nil {
			return latest, latest.err
		}
		select {
		case d.pollNow <- struct{}{}:
		default:
		}
		select {
		case <-latest.replaced:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// lostError keeps only the text of a connection's error, as [connect] does.
func (d *daemon) lostError(err error) error {
	return fmt.Errorf("%w at %s: %v", errLost, d.address, err)
}

// isLost says whether a poll has failed. A daemon is neither lost nor alive until the first poll has ended.
func (v *view) isLost() bool { return v.err != nil && !v.polledAt.IsZero() }

func (v *view) isAliveAfter(moment time.Time) bool { return v.err == nil && v.polledAt.After(moment) }

func (v *view) hasStartedAfter(moment time.Time) bool {
	return v.err == nil && v.polledAt.Sub(moment).Seconds() > v.status.UptimeSeconds
}
