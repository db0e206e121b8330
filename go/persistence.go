package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"outrigger/internal/wire"
)

// These are variables so that tests can shorten them.
var (
	// windowTimeout is how long the daemons have in all for a WindowPoSt before Local starts on it too.
	windowTimeout = 3 * time.Minute
	// epoch is how long a WinningPoSt is worth sending again.
	epoch = 30 * time.Second
	// localRetryPause follows each of Local's failures at a WindowPoSt.
	localRetryPause = 30 * time.Second
)

// The pause before a PoSt is sent again doubles between these. A WinningPoSt's stays at the first.
const minResendPause, maxResendPause = 250 * time.Millisecond, 10 * time.Second

// race makes one PoSt for [Config.PersistentPoSts]. Its provers are the daemons and then Local. Each starts when
// the one before it has had a setback or has used up its turn. None is stopped until there is a proof, since a
// slow daemon may still be ahead of the prover that has only just begun.
type race struct {
	client  *Client
	job     job
	reports chan report
	// worthTrying ends when no prover should begin a new attempt.
	worthTrying context.Context
	// daemonsGaveUp is closed once every daemon has made its final report.
	daemonsGaveUp chan struct{}
}

// report is a prover's proof, or the error of one of its attempts.
type report struct {
	prover  int
	proof   Proof
	err     error
	isFinal bool
}

func (c *Client) provePersistently(ctx context.Context, job job) (Proof, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The request is encoded once, for all the daemons.
	job.call = sync.OnceValue(job.call)
	job.call()
	r := &race{client: c, job: job, reports: make(chan report), worthTrying: ctx, daemonsGaveUp: make(chan struct{})}
	if job.kind == KindWinningPoSt {
		var stop func()
		r.worthTrying, stop = context.WithTimeout(ctx, epoch)
		defer stop()
	}
	return r.run(ctx)
}

// turn is how long each daemon has before the next prover starts.
func (r *race) turn(ctx context.Context) time.Duration {
	total := windowTimeout
	if r.job.kind == KindWinningPoSt {
		total = winningTimeout
	}
	if deadline, isSet := ctx.Deadline(); isSet {
		// Local needs minutes where a daemon needs seconds, so it gets most of the time.
		total = min(total, time.Until(deadline)/4)
	}
	return total / time.Duration(len(r.client.daemons))
}

func (r *race) run(ctx context.Context) (Proof, error) {
	daemons, turn := r.client.daemons, r.turn(ctx)
	provers := len(daemons)
	if r.client.config.Fallback {
		provers++
	}
	// setbacks has the latest error of each prover that has started.
	var setbacks []error
	var turnOver <-chan time.Time
	startNext := func() {
		switch next := len(setbacks); {
		case next == provers:
			return
		case next == len(daemons):
			go r.runLocal(ctx, next, errors.Join(setbacks...), localRetryPause)
		default:
			go r.runDaemon(ctx, next)
		}
		setbacks, turnOver = append(setbacks, nil), time.After(turn)
	}

	startNext()
	for daemonsLeft, proversLeft := len(daemons), provers; proversLeft > 0; {
		latest := len(setbacks) - 1
		select {
		case <-ctx.Done():
			return Proof{}, ctx.Err()
		case <-turnOver:
			if latest+1 < provers {
				setbacks[latest] = fmt.Errorf("outrigger: the daemon at %s has made no proof in %v", daemons[latest].address, turn)
				r.logSetback(daemons[latest], setbacks[latest])
				startNext()
			}
		case report := <-r.reports:
			if report.err == nil {
				return report.proof, nil
			}
			if report.err == errClosed && len(setbacks) <= len(daemons) {
				return Proof{}, errClosed
			}
			setbacks[report.prover] = report.err
			if report.prover == latest {
				startNext()
			}
			if report.isFinal {
				proversLeft--
			}
			if report.isFinal && report.prover < len(daemons) {
				if daemonsLeft--; daemonsLeft == 0 {
					close(r.daemonsGaveUp)
				}
			}
		}
	}
	return Proof{}, cmp.Or(ctx.Err(), errors.Join(setbacks...))
}

// tell passes a report on. It returns whether the prover should go on.
func (r *race) tell(ctx context.Context, report report) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case r.reports <- report:
		return report.err != nil && !report.isFinal
	case <-ctx.Done():
		return false
	}
}

func (r *race) logSetback(daemon *connector, err error) {
	daemon.log.Warn("a PoSt is held up", "kind", r.job.kind, "label", r.job.label, "reason", err.Error())
}

// runDaemon sends the job to one daemon until that daemon has proved it or never will.
func (r *race) runDaemon(ctx context.Context, index int) {
	daemon := r.client.daemons[index]
	limit := timeLimit{"the ProveTimeout", r.client.config.ProveTimeout}
	// The first attempt is an ordinary one, which fails as soon as there is trouble and so starts the next prover.
	first := r.client.newRoute(r.job)
	first.waitsOutStop = false
	proof, err := first.proveAt(ctx, daemon, r.client.daemons[index+1:], limit)

	call := r.job.call()
	longestPause := minResendPause
	if r.job.kind == KindWindowPoSt {
		// A WindowPoSt may wait at the daemon from now on. A WinningPoSt would outlive its block there.
		call.Method, longestPause = wire.MethodProvePersistently, maxResendPause
	}
	var logged string
	for pause := minResendPause; ; pause = min(2*pause, longestPause) {
		if err != nil && ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			r.logSetback(daemon, err)
		}
		if !r.tell(ctx, report{index, proof, err, r.isFinal(daemon, err)}) {
			return
		}
		select {
		case <-time.After(pause):
		case <-r.worthTrying.Done():
		}
		state, absence := daemon.await(r.worthTrying, wire.MaxTimeLeft)
		if r.worthTrying.Err() != nil {
			continue
		}
		if absence != nil {
			err = absence
			continue
		}
		proof, err = limit.apply(ctx, daemon, func(ctx context.Context) (Proof, error) {
			return daemon.send(ctx, state, r.job.kind, call)
		})
	}
}

// isFinal says whether there is no point in sending the job to the daemon again.
func (r *race) isFinal(daemon *connector, err error) bool {
	if errors.Is(err, errParameters) {
		// Files do not mend themselves. Once the daemon admits the trouble, Room keeps the scheduler from claiming
		// the job again, so giving up costs one attempt and lets another machine have the job.
		if state := daemon.current(); state.isUp() && state.status.whyNot(r.job.circuit) != nil {
			return true
		}
	}
	return !isForAnotherProver(r.job.kind, err) || r.worthTrying.Err() != nil
}

// runLocal gives the job to Local. It tries a WindowPoSt again after a failure for as long as a daemon is still
// trying, since the caller cannot.
func (r *race) runLocal(ctx context.Context, index int, reason error, retryPause time.Duration) {
	for {
		proof, err := r.client.fallback.waitAndProve(ctx, r.job, reason, r.worthTrying.Done())
		if err != nil {
			if ctx.Err() == nil {
				r.client.config.Logger.Warn("the fallback failed", "kind", r.job.kind, "label", r.job.label, "error", err.Error())
			}
			err = fmt.Errorf("outrigger: the fallback failed too: %w", err)
		}
		if err != nil && r.job.kind == KindWindowPoSt {
			select {
			case <-time.After(retryPause):
				continue
			case <-r.daemonsGaveUp:
			case <-ctx.Done():
			}
		}
		r.tell(ctx, report{index, proof, err, true})
		return
	}
}
