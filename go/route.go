package outrigger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// maxSends is how many times one request is sent. There is a limit because the request itself may be what crashes
// the daemon. A send that a daemon answers does not count if a standby gets the request next.
const maxSends = 2

// winningTimeout is how long the daemons, which may be frozen, have in all for a WinningPoSt before Local gets it.
// It is a variable so that tests can shorten it.
var winningTimeout = 5 * time.Second

// standbyCheckPeriod is how often a call that waits for a daemon looks whether a standby has become ready.
const standbyCheckPeriod = 50 * time.Millisecond

// route takes one job to each daemon in turn, and then to Local.
type route struct {
	client    *Client
	job       job
	sendsLeft int
	// waitsOutStop says that a job which a stopping daemon refuses waits for that daemon to exit and start again.
	waitsOutStop bool
	// seen has the last state in which the job saw each daemon that it has tried.
	seen map[*connector]*connectionState
}

func (c *Client) newRoute(job job) *route {
	return &route{client: c, job: job, sendsLeft: maxSends, waitsOutStop: true, seen: map[*connector]*connectionState{}}
}

func (r *route) prove(ctx context.Context) (Proof, error) {
	for {
		proof, err := r.proveAtDaemons(ctx)
		switch {
		case err == nil:
			return proof, nil
		case ctx.Err() != nil:
			return Proof{}, ctx.Err()
		case !r.client.fallback.appliesTo(r.job.kind, err):
			return Proof{}, err
		}
		if proof, err = r.fallBack(ctx, err); err != errWithdrawn {
			return proof, err
		}
	}
}

// fallBack gives the job to Local. Local proves slowly, so a job that is still waiting for it is withdrawn if a
// daemon restarts.
func (r *route) fallBack(ctx context.Context, reason error) (Proof, error) {
	waiting, withdraw := context.WithCancel(context.Background())
	defer withdraw()
	if r.sendsLeft > 0 {
		for _, state := range r.seen {
			go func() {
				select {
				case <-state.reconnected:
					withdraw()
				case <-waiting.Done():
				}
			}()
		}
	}
	return r.client.fallback.prove(ctx, r.job, reason, waiting.Done())
}

func (r *route) proveAtDaemons(ctx context.Context) (Proof, error) {
	config, daemons := r.client.config, r.client.daemons
	var failures error
	for index, daemon := range daemons {
		standbys := daemons[index+1:]
		limit := timeLimit{"the ProveTimeout", config.ProveTimeout}
		share := winningTimeout / time.Duration(len(daemons))
		if r.job.kind == KindWinningPoSt && (config.Fallback || len(standbys) > 0) && (limit.length == 0 || limit.length > share) {
			limit = timeLimit{"a WinningPoSt's limit", share}
		}
		proof, err := r.proveAt(ctx, daemon, standbys, limit)
		if err == nil {
			return proof, nil
		}
		if failures == nil {
			failures = err
		} else {
			failures = errors.Join(failures, err)
		}
		if ctx.Err() != nil || r.sendsLeft == 0 || !isForAnotherProver(r.job.kind, err) {
			break
		}
		if len(standbys) > 0 {
			daemon.log.Warn("passing a proof on to a standby", "kind", r.job.kind, "label", r.job.label, "reason", err.Error())
		}
	}
	return Proof{}, failures
}

// isForAnotherProver says whether a job that a daemon has failed should go to a standby or to Local. A full queue
// is no reason to move sealing: that would be balancing, which is the scheduler's job.
func isForAnotherProver(kind Kind, err error) bool {
	if errors.Is(err, ErrBadInput) || errors.Is(err, errCancelledAtDaemon) || errors.Is(err, errClosed) {
		return false
	}
	return !kind.isSealing() || !errors.Is(err, ErrBusy)
}

// proveAt sends the job to one daemon, and sends it again if the daemon is lost, returns within the grace, and
// sendsLeft allows. It does not wait for the daemon, or send to one that is not ready, while a standby is ready.
func (r *route) proveAt(ctx context.Context, daemon *connector, standbys []*connector, limit timeLimit) (Proof, error) {
	grace := r.client.config.Grace
	if r.job.kind == KindWinningPoSt {
		grace = 0
	}
	return limit.apply(ctx, daemon, func(ctx context.Context) (Proof, error) {
		for {
			state, err := r.await(ctx, daemon, standbys, grace)
			if r.seen[daemon] = state; err != nil {
				return Proof{}, err
			}
			proof, err := daemon.send(ctx, state, r.job.kind, r.job.call())
			wasLost := errors.Is(err, ErrUnavailable) && !errors.Is(err, errStopping)
			if !errors.Is(err, errNotSent) && (wasLost || len(standbys) == 0) {
				r.sendsLeft--
			}
			if errors.Is(err, errStopping) {
				if !r.waitsOutStop {
					return Proof{}, err
				}
				// The grace for the daemon's restart is counted from its exit.
				if err := r.awaitExit(ctx, daemon, standbys, state); err != nil {
					return Proof{}, err
				}
				err = daemon.lostError(state.conn.Err())
			}
			if r.sendsLeft == 0 || !errors.Is(err, ErrUnavailable) {
				return proof, err
			}
		}
	})
}

// await is [connector.await], except that it returns the reason for passing the daemon over if there is one.
func (r *route) await(ctx context.Context, daemon *connector, standbys []*connector, grace time.Duration) (*connectionState, error) {
	waiting, stop := r.untilPassedOver(ctx, daemon, standbys)
	defer stop()
	state, err := daemon.await(waiting, grace)
	if err == nil {
		return state, r.reasonToPassOver(daemon, standbys)
	}
	if ctx.Err() == nil && waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	return state, err
}

func (r *route) awaitExit(ctx context.Context, daemon *connector, standbys []*connector, state *connectionState) error {
	waiting, stop := r.untilPassedOver(ctx, daemon, standbys)
	defer stop()
	select {
	case <-state.conn.Done():
		return nil
	case <-waiting.Done():
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return context.Cause(waiting)
	}
}

// untilPassedOver returns a context that also ends, with the reason as its cause, when a standby should have the job.
func (r *route) untilPassedOver(ctx context.Context, daemon *connector, standbys []*connector) (context.Context, func()) {
	waiting, end := context.WithCancelCause(ctx)
	if len(standbys) > 0 {
		go func() {
			for waiting.Err() == nil {
				if reason := r.reasonToPassOver(daemon, standbys); reason != nil {
					end(reason)
				}
				time.Sleep(standbyCheckPeriod)
			}
		}()
	}
	return waiting, func() { end(nil) }
}

// reasonToPassOver returns why the daemon is not ready for the job, provided that a standby is.
func (r *route) reasonToPassOver(daemon *connector, standbys []*connector) error {
	state := daemon.current()
	isFirstAttempt := state.conn == nil && state.err == nil
	isReady := func(standby *connector) bool { return standby.whyNot(standby.current(), r.job.circuit) == nil }
	if isFirstAttempt || !slices.ContainsFunc(standbys, isReady) {
		return nil
	}
	return daemon.whyNot(state, r.job.circuit)
}

// timeLimit is how long a daemon may take over a job. A length of zero means no limit.
type timeLimit struct {
	name   string
	length time.Duration
}

func (l timeLimit) apply(ctx context.Context, daemon *connector, work func(context.Context) (Proof, error)) (Proof, error) {
	if l.length == 0 {
		return work(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, l.length)
	defer cancel()
	proof, err := work(ctx)
	if err == context.DeadlineExceeded {
		err = errors.Join(fmt.Errorf("outrigger: no proof within %s of %v: %w", l.name, l.length, err), daemon.current().err)
	}
	return proof, err
}
