package outrigger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"
)

const readinessPeriod = 250 * time.Millisecond

var errWithdrawn = errors.New("the job was withdrawn before the fallback could start")

// fallback decides which of the daemon's failures are retried with Local, and when each may start.
type fallback struct {
	config       Config
	sealingSlots chan struct{}
	preemptor    *preemptor

	mu     sync.Mutex
	counts map[Kind]uint64
}

func newFallback(config Config) *fallback {
	return &fallback{
		config:       config,
		sealingSlots: make(chan struct{}, config.MaxFallbacks),
		preemptor:    newPreemptor(),
		counts:       map[Kind]uint64{KindPoRep: 0, KindSnap: 0, KindWindowPoSt: 0, KindWinningPoSt: 0},
	}
}

// Fallbacks counts, for each kind, the proofs that Local has been given in the daemon's place.
func (c *Client) Fallbacks() map[Kind]uint64 {
	c.fallback.mu.Lock()
	defer c.fallback.mu.Unlock()
	return maps.Clone(c.fallback.counts)
}

func (f *fallback) appliesTo(kind Kind, err error) bool {
	return f.config.Fallback && isForAnotherProver(kind, err) && (!kind.isSealing() || f.config.MaxFallbacks > 0)
}

// limit is how many jobs of a kind Local can take on now. If the parameter files are why it can take none, the
// error says so.
func (f *fallback) limit(kind Kind) (int, error) {
	if !f.config.Fallback {
		return 0, nil
	}
	if isReady, err := f.config.Local.Ready(); err != nil {
		return 0, fmt.Errorf("outrigger: the fallback has no parameter files: %w", err)
	} else if !isReady {
		return 0, errors.New("outrigger: the fallback is waiting for its parameter files")
	}
	switch kind {
	case KindWindowPoSt:
		return 1, nil
	case KindWinningPoSt:
		return unlimited, nil
	default:
		return f.config.MaxFallbacks, nil
	}
}

// prove makes the proof with Local. It returns errWithdrawn if withdrawn is closed while the job is
// still waiting to start.
func (f *fallback) prove(ctx context.Context, job job, reason error, withdrawn <-chan struct{}) (Proof, error) {
	proof, err := f.waitAndProve(ctx, job, reason, withdrawn)
	switch {
	case err == nil || err == errWithdrawn:
		return proof, err
	case ctx.Err() != nil:
		return Proof{}, ctx.Err()
	default:
		return Proof{}, fmt.Errorf("%w; the fallback failed too: %w", reason, err)
	}
}

func (f *fallback) waitAndProve(ctx context.Context, job job, reason error, withdrawn <-chan struct{}) (Proof, error) {
	// Curio's logger prints an error value as {}, so reasons go as text.
	log := f.config.Logger.With("kind", job.kind, "label", job.label)
	noteWait := sync.OnceFunc(func() { log.Warn("a fallback is waiting for the parameter files", "reason", reason.Error()) })
	for {
		if isReady, err := f.config.Local.Ready(); err != nil {
			return Proof{}, fmt.Errorf("no parameter files: %w", err)
		} else if isReady {
			break
		}
		noteWait()
		select {
		case <-time.After(readinessPeriod):
		case <-withdrawn:
			return Proof{}, errWithdrawn
		case <-ctx.Done():
			return Proof{}, ctx.Err()
		}
	}

	work := func(ctx context.Context) (Proof, error) { return proveLocally(ctx, f.config.Local, job) }
	if job.kind == KindWinningPoSt {
		defer f.preemptor.preempt()()
	} else if job.kind.isSealing() {
		select {
		case f.sealingSlots <- struct{}{}:
			defer func() { <-f.sealingSlots }()
		case <-withdrawn:
			return Proof{}, errWithdrawn
		case <-ctx.Done():
			return Proof{}, ctx.Err()
		}
		work = f.preemptor.preemptible(work)
	}

	f.mu.Lock()
	f.counts[job.kind]++
	f.mu.Unlock()
	log.Warn("falling back to the local prover", "reason", reason.Error())
	return work(ctx)
}

func proveLocally(ctx context.Context, local Local, job job) (Proof, error) {
	began := time.Now()
	bytes, err := job.local(ctx, local)
	if err != nil {
		return Proof{}, err
	}
	return Proof{Bytes: bytes, Local: true, Stages: map[string]time.Duration{"total": time.Since(began)}}, nil
}
