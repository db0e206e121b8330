package outrigger

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// The rules of the proving loop, none of which changes anything. An attempt at a daemon fails in one of two ways: it
// is an absence if no answer came, and a refusal otherwise.

func isAbsence(err error) bool { return errors.Is(err, ErrUnavailable) && !errors.Is(err, errStopping) }

func (p *prover) hasRefused() bool { return p.err != nil && !isAbsence(p.err) }

// isRejection says that the daemon will never prove this job, whatever its own state.
func isRejection(err error) bool {
	return errors.Is(err, ErrBadInput) || errors.Is(err, ErrCancelled)
}

func (l *loop) isAnyWorking() bool {
	return slices.ContainsFunc(l.provers, func(p *prover) bool { return p.isWorking })
}

// endsTheCall says that no other prover should get the job. A full queue is no reason to move sealing: that would be
// balancing, which is the scheduler's job. A PoSt is too dear to lose on one daemon's word.
func (l *loop) endsTheCall(p *prover) bool {
	return !l.isPersistent && p.daemon != nil && (isRejection(p.err) || errors.Is(p.err, ErrBusy))
}

// mayStart has what holds for an attempt at any prover.
func (l *loop) mayStart(p *prover) bool {
	return !p.isWorking && (l.isPersistent || !l.isAnyWorking())
}

func (l *loop) hasRested(p *prover) bool { return l.isPersistent && time.Since(p.failedAt) >= l.rest }

func (l *loop) isLocalDue(p *prover) bool { return l.mayStart(p) && (p.err == nil || l.hasRested(p)) }

// isDue says whether to send the job to a daemon now. The first attempt does not wait for the poll, which may not have
// seen the daemon return. Every later one does.
func (l *loop) isDue(p *prover, seen *view) bool {
	switch {
	case !l.mayStart(p) || l.isGivenUp(p, seen):
		return false
	case p.err == nil:
		return true
	case !seen.isAliveAfter(p.failedAt):
		return false
	case isAbsence(p.err), errors.Is(p.err, errStopping) && !seen.status.Stopping:
		return true
	default:
		return l.hasRested(p) || seen.hasStartedAfter(p.failedAt)
	}
}

// isGivenUp says that there is no point in sending the job to a daemon again.
func (l *loop) isGivenUp(p *prover, seen *view) bool {
	switch {
	case l.losses >= l.maxLosses, isRejection(p.err):
		return true
	case errors.Is(p.err, ErrVersion):
		return seen.err != nil
	case errors.Is(p.err, ErrParameters):
		// Once the daemon admits the trouble, Room keeps the scheduler from claiming the job again, so giving up costs
		// one attempt and lets another machine have the job. Files get as long to return as a daemon does.
		return time.Since(p.errSince) >= l.client.config.Grace && seen.isAliveAfter(p.failedAt) && seen.status.whyNot(l.job.circuit) != nil
	}
	return false
}

// reasonToPassOver returns why a daemon is not ready, provided that a later one is ready and has not failed the job.
func (l *loop) reasonToPassOver(p *prover, seen *view, later []*prover) error {
	isReady := func(standby *prover) bool {
		return standby.daemon != nil && standby.err == nil && standby.daemon.whyNot(standby.daemon.view(), l.job.circuit) == nil
	}
	if seen.polledAt.IsZero() || p.isWorking && !l.isPersistent || !slices.ContainsFunc(later, isReady) {
		return nil
	}
	return p.daemon.whyNot(seen, l.job.circuit)
}

// reasonToMakeWay returns why the prover after this daemon should start, or nil if it should wait.
func (l *loop) reasonToMakeWay(p *prover, seen *view) error {
	switch {
	case p.isWorking && !l.isPersistent:
		return nil
	case l.losses >= l.maxLosses:
		return cmp.Or(p.err, fmt.Errorf("outrigger: the daemon at %s is spared a request that may crash it", p.daemon.address))
	case p.hasRefused() && (l.isPersistent || !errors.Is(p.err, errStopping)):
		// Sealing waits for a stopping daemon's successor, and its grace begins at the exit.
		return p.err
	case isAbsence(p.err) && !p.isWorking && time.Since(p.errSince) >= l.grace:
		return p.err
	case seen.isLost() && time.Since(seen.lostAt) >= l.grace:
		return cmp.Or(p.err, seen.err)
	case time.Since(p.reachedAt) >= l.turn:
		return errors.Join(fmt.Errorf("outrigger: the daemon at %s has made no proof in %v", p.daemon.address, l.turn), p.err)
	}
	return nil
}

// isWorthWaitingFor is asked once every daemon has made way. After it has failed, Local is tried again only for as
// long as a daemon keeps the call going.
func (l *loop) isWorthWaitingFor(p *prover) bool {
	switch {
	case p.isWorking:
		return true
	case p.daemon == nil:
		return p.err == nil
	default:
		return l.isPersistent && !l.isGivenUp(p, p.daemon.view())
	}
}

// isOutOfPatience says that the first failure is as old as the caller's patience, and that no prover is promising.
func (l *loop) isOutOfPatience() bool {
	failedLongAgo := func(p *prover) bool { return p.err != nil && time.Since(p.firstFailedAt) >= l.patience }
	return slices.ContainsFunc(l.provers, failedLongAgo) && !slices.ContainsFunc(l.provers, l.isPromising)
}

// isPromising says that a prover has an attempt under way or its first still to come, and has not kept failing.
func (l *loop) isPromising(p *prover) bool {
	switch {
	case p.err != nil && (!p.isWorking || p.failedAt.Sub(p.firstFailedAt) >= l.patience):
		return false
	case p.daemon == nil:
		return p.isWorking || l.client.fallback.whyNot() == nil
	default:
		// A daemon that is not ready may hold the job for ever, so it counts only while none is.
		return l.isAble(p) || p.isWorking && !slices.ContainsFunc(l.provers, l.isAble)
	}
}

// isAble says that a prover is a daemon that is ready, its queue aside, since this job may be what fills it.
func (l *loop) isAble(p *prover) bool {
	if p.daemon == nil {
		return false
	}
	seen := p.daemon.view()
	return seen.err == nil && seen.status.whyNot(l.job.circuit) == nil
}
