package claims

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"outrigger"
)

// watchPeriod is that of the client's poll.
const watchPeriod = time.Second

// Claim is a node's hold on one partition, for one run of its task: [Partitions.Begin], [Claim.Watch], [ProvePartition]
// and [Claim.End]. It is nil on a node that does not use Outrigger, and then changes nothing.
//
// Curio drops the prover's error on its way up, so the claim carries the reason for handing the partition back.
type Claim struct {
	partitions *Partitions
	task       int64
	// size is zero, which means any, if it cannot be found.
	size    uint64
	isTrial bool
	isTest  bool
	release func()

	mu sync.Mutex
	// sentAt is when the provers got the partition. Until then Curio is reading its challenges.
	sentAt   time.Time
	isProved bool
	// reason is why the partition goes back, or nil.
	reason error
}

type claimKey struct{}

// Begin is called as the task starts, and [Claim.End] must follow even if it fails. It applies the rule of
// [Partitions.Claimable] again, since the scheduler may act on an answer that is minutes old.
func (p *Partitions) Begin(task int64) (*Claim, error) {
	if p == nil {
		return nil, nil
	}
	c := &Claim{partitions: p, task: task, size: p.sizeOf(task), release: func() {}}
	notReady := c.whyNotReady()
	p.update(task, func(r *record) {
		switch {
		case r.isPaused():
			c.reason = errors.New("this node has just let it go")
		case notReady != nil && r.isOverdue && !r.hadTrial && p.trials == 0:
			c.isTrial = true
			p.trials++
		default:
			c.reason = notReady
		}
		r.isOverdue = false
	})
	if c.isTrial {
		p.log.Warn("trying a partition that nobody has claimed, though no prover is ready", "id", task, "reason", notReady.Error())
	}
	return c, c.reason
}

func (p *Partitions) sizeOf(task int64) uint64 {
	if sizes := orAnySize(p.gate.Sizes); len(sizes) == 1 {
		return sizes[0]
	}
	size, err := p.cluster.SectorSize(task)
	if err != nil {
		return 0
	}
	return size
}

// whyNotReady ignores a full queue, which this very partition may fill. If others do, its attempts fail.
func (c *Claim) whyNotReady() error {
	if _, err := c.partitions.gate.Room(c.size, 0); !errors.Is(err, outrigger.ErrBusy) {
		return err
	}
	return nil
}

// Watch returns the context for the work on the partition. That ends with the deadline, or when nothing has been ready
// to prove the partition for [Patience]. Watch fails if the deadline has closed.
func (c *Claim) Watch(ctx context.Context, deadline Deadline) (context.Context, error) {
	if c == nil {
		return ctx, nil
	}
	c.isTest = deadline.IsTest
	left, err := deadline.timeLeft()
	if err != nil {
		return ctx, err
	}
	if c.isTrial {
		c.partitions.update(c.task, func(r *record) { r.hadTrial = true })
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, claimKey{}, c), left)
	c.release = cancel
	go c.watch(ctx, cancel)
	return ctx, nil
}

func (c *Claim) watch(ctx context.Context, cancel func()) {
	ticker := time.NewTicker(watchPeriod)
	defer ticker.Stop()
	for readyAt := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		notReady := c.whyNotReady()
		if notReady == nil || c.isTrialUnderWay() {
			readyAt = time.Now()
		} else if time.Since(readyAt) >= Patience {
			if c.handBack(fmt.Errorf("no prover has been ready for %v: %w", Patience, notReady)) {
				cancel()
			}
			return
		}
	}
}

// isTrialUnderWay lets a trial's daemon count as ready while it answers, so that it has until the partition is overdue again.
func (c *Claim) isTrialUnderWay() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isTrial && c.partitions.prover.HasLiveDaemon() && (c.sentAt.IsZero() || time.Since(c.sentAt) < overdue-Patience)
}

// handBack refuses once there is a proof, which needs no prover to be stored.
func (c *Claim) handBack(reason error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isProved && c.reason == nil {
		c.reason = reason
	}
	return !c.isProved
}

// ProvePartition asks for the proof, and tells the claim in ctx, if any, how that went. A failure hands the partition
// back, unless the request is to blame, as it would be on any node.
func ProvePartition(ctx context.Context, prover *outrigger.Client, request outrigger.WindowPoSt) (outrigger.Proof, error) {
	c, isClaimed := ctx.Value(claimKey{}).(*Claim)
	if !isClaimed {
		return prover.WindowPoSt(ctx, request)
	}
	c.mu.Lock()
	c.sentAt = time.Now()
	c.mu.Unlock()
	proof, err := prover.WindowPoSt(ctx, request)
	if err != nil && ctx.Err() == nil && !errors.Is(err, outrigger.ErrBadInput) {
		c.handBack(err)
	}
	c.mu.Lock()
	c.isProved = err == nil
	c.mu.Unlock()
	return proof, err
}

// End takes what the task is about to return, and gives what it should.
func (c *Claim) End(done bool, err error) (bool, error) {
	if c == nil {
		return done, err
	}
	c.release()
	p := c.partitions
	p.update(c.task, func(r *record) {
		if c.isTrial {
			p.trials--
		}
		// A run that was refused for a pause does not prolong it.
		if !r.isPaused() {
			r.pausedUntil = time.Now().Add(pause)
		}
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case done || errors.Is(err, errClosed):
		return true, err
	case c.reason == nil:
		return false, err
	case !c.isTest:
		// A test has no deadline, so only its attempts can end it.
		p.cluster.Excuse(c.task)
	}
	p.log.Warn("handing a partition back to the cluster", "id", c.task, "reason", c.reason.Error())
	return false, fmt.Errorf("handed back to the cluster: %w", c.reason)
}
