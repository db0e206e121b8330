package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"outrigger/internal/wire"
)

// loop makes one proof. Whenever an attempt ends, and every recheckPeriod, it walks its provers in order: the daemons,
// and then Local. It starts an attempt at each one that is due, and stops at the first that has not made way for the
// next. Every walk begins at the first prover, so a daemon that returns is used, wherever the job has got to.
//
// rules.go says when a prover is due, makes way or is given up, by the kind's row in policy.go.
type loop struct {
	policy
	client  *Client
	job     job
	log     *slog.Logger
	turn    time.Duration
	provers []*prover
	// losses counts the attempts during which a daemon was lost.
	losses int
	// outcomes has a place for each prover, so that an attempt which outlives the loop can end.
	outcomes chan outcome
}

// prover is one daemon, or Local, as one job has found it.
type prover struct {
	// daemon is nil for Local.
	daemon *daemon
	// reachedAt is when a walk first came to it.
	reachedAt time.Time
	isWorking bool
	// err is that of the latest attempt to have ended, at failedAt.
	err      error
	failedAt time.Time
	// firstFailedAt is zero until an attempt has failed.
	firstFailedAt time.Time
	// errSince is the start of the absence, if err is one, and otherwise of the run of refusals.
	errSince time.Time
	// isLogged says that the log has why it holds the job up.
	isLogged bool
}

type outcome struct {
	prover *prover
	proof  Proof
	err    error
}

func (c *Client) newLoop(ctx context.Context, job job) *loop {
	l := &loop{
		policy: c.policies[job.kind], client: c, job: job,
		log: c.config.Logger.With("kind", job.kind, "label", job.label),
	}
	timeLeft := forever
	if deadline, isSet := ctx.Deadline(); isSet {
		timeLeft = time.Until(deadline)
	}
	l.turn = l.turnOfEach(c.config, len(c.daemons), timeLeft)
	for _, daemon := range c.daemons {
		l.provers = append(l.provers, &prover{daemon: daemon})
	}
	if c.fallback.takes(job.kind) {
		l.provers = append(l.provers, &prover{})
	}
	l.outcomes = make(chan outcome, len(l.provers))
	return l
}

// run returns the first proof, which cancels the other attempts.
func (l *loop) run(ctx context.Context) (Proof, error) {
	ctx, cancel := context.WithTimeout(ctx, l.lifetime)
	defer cancel()
	recheck := time.NewTicker(recheckPeriod)
	defer recheck.Stop()
	for ctx.Err() == nil {
		if err := l.walk(ctx); err != nil {
			return Proof{}, err
		}
		select {
		case ended := <-l.outcomes:
			if ended.err == nil {
				return ended.proof, nil
			}
			l.noteFailure(ctx, ended.prover, ended.err)
		case <-recheck.C:
		case <-ctx.Done():
		}
	}
	if !l.isPersistent && l.isAnyWorking() {
		// Local holds up to 128 GiB for sealing, which the caller will count as free.
		if ended := <-l.outcomes; ended.err == nil {
			return ended.proof, nil
		}
	}
	return Proof{}, l.withFailures(ctx.Err())
}

// walk returns an error if the job is to be given up.
func (l *loop) walk(ctx context.Context) error {
	if l.client.open.Err() != nil {
		if l.isAnyWorking() {
			return nil
		}
		return errClosed
	}
	if slices.ContainsFunc(l.provers, l.endsTheCall) {
		return l.withFailures(nil)
	}
	if l.isOutOfPatience() {
		return l.withFailures(fmt.Errorf("outrigger: every attempt has failed for %v", l.patience))
	}
	var reasons []error
	for index, p := range l.provers {
		p.reachedAt = cmp.Or(p.reachedAt, time.Now())
		if p.daemon == nil {
			l.tryLocal(ctx, p, errors.Join(reasons...))
			reasons = append(reasons, p.err)
			break
		}
		seen := p.daemon.view()
		reason := l.reasonToPassOver(p, seen, l.provers[index+1:])
		if reason == nil {
			if l.isDue(p, seen) {
				l.startAtDaemon(ctx, p)
			}
			reason = l.reasonToMakeWay(p, seen)
		}
		l.logOnce(p, "a proof is held up", cmp.Or(reason, p.err))
		if reason == nil {
			return nil
		}
		reasons = append(reasons, reason)
	}
	if slices.ContainsFunc(l.provers, l.isWorthWaitingFor) {
		return nil
	}
	return errors.Join(reasons...)
}

func (l *loop) startAtDaemon(ctx context.Context, p *prover) {
	// The request is encoded here, since the attempt may outlive the caller's loan of it.
	call := l.job.call()
	// Until it has refused, a daemon is asked to fail at the first trouble, so that the next prover starts.
	if l.waitsAtDaemon && p.hasRefused() {
		call.Method = wire.MethodProvePersistently
	}
	var compressible *wire.Compressible
	if p.daemon.address.isRemote() {
		compressible = wire.ProveCompressed(l.job.wireLabel(), l.job.request)
	}
	l.start(p, func() (Proof, error) {
		limit := cmp.Or(l.client.config.ProveTimeout, forever)
		attempt, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		proof, err := p.daemon.send(attempt, l.job.kind, call, compressible)
		if isAbsence(err) && attempt.Err() != nil {
			err = fmt.Errorf("outrigger: the daemon at %s made no proof within the ProveTimeout of %v: %w",
				p.daemon.address, limit, context.DeadlineExceeded)
		}
		return proof, err
	})
}

func (l *loop) tryLocal(ctx context.Context, p *prover, reason error) {
	if !l.isLocalDue(p) {
		return
	}
	switch work, err := l.client.fallback.admit(l.job); {
	case err == errNotReady:
		l.logOnce(p, "a fallback is waiting for the parameter files", reason)
	case err != nil:
		l.noteFailure(ctx, p, err)
	case work != nil:
		l.log.Warn("falling back to the local prover", "reason", reason.Error())
		l.start(p, func() (Proof, error) { return work(ctx) })
	}
}

func (l *loop) start(p *prover, attempt func() (Proof, error)) {
	p.isWorking = true
	go func() {
		proof, err := attempt()
		l.outcomes <- outcome{p, proof, err}
	}()
}

func (l *loop) noteFailure(ctx context.Context, p *prover, err error) {
	p.isWorking = false
	if ctx.Err() != nil {
		// The attempt ended because the call did.
		return
	}
	p.firstFailedAt = cmp.Or(p.firstFailedAt, time.Now())
	if p.daemon == nil {
		l.log.Warn("the fallback failed", "error", err.Error())
		p.err, p.failedAt = fmt.Errorf("outrigger: the fallback failed too: %w", err), time.Now()
		return
	}
	wasLost := errors.Is(err, errLost)
	if wasLost {
		l.losses++
	}
	if wasLost || p.err == nil || isAbsence(p.err) != isAbsence(err) {
		p.errSince = time.Now()
	}
	p.isLogged = p.isLogged && p.err != nil && p.err.Error() == err.Error()
	p.err, p.failedAt = err, time.Now()
}

// logOnce gives the reason as text, since Curio's logger prints an error value as {}.
func (l *loop) logOnce(p *prover, message string, reason error) {
	if reason == nil || p.isLogged {
		return
	}
	p.isLogged = true
	log := l.log
	if p.daemon != nil {
		log = log.With("address", p.daemon.address.String())
	}
	log.Warn(message, "reason", reason.Error())
}

// withFailures joins each prover's latest error to err, which it returns as it is if there is none.
func (l *loop) withFailures(err error) error {
	for _, p := range l.provers {
		if p.err != nil {
			err = errors.Join(err, p.err)
		}
	}
	return err
}
