package outrigger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"
)

var errNotReady = errors.New("outrigger: the fallback is waiting for its parameter files")

// fallback says which jobs Local takes in a daemon's place, and when each may start.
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

func (f *fallback) takes(kind Kind) bool {
	return f.config.Fallback && (!kind.isSealing() || f.config.MaxFallbacks > 0)
}

// whyNot returns nil if Local has its parameter files, and errNotReady if it is still waiting for them.
func (f *fallback) whyNot() error {
	if isReady, err := f.config.Local.Ready(); err != nil {
		return fmt.Errorf("outrigger: the fallback has no parameter files: %w", err)
	} else if !isReady {
		return errNotReady
	}
	return nil
}

// limit is how many jobs of a kind Local can take on now. If the parameter files are why it can take none, the
// error says so.
func (f *fallback) limit(kind Kind) (int, error) {
	if !f.takes(kind) {
		return 0, nil
	}
	if err := f.whyNot(); err != nil {
		return 0, err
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

// admit returns the work that makes the proof, which the caller must run, or nil if every slot for sealing is taken.
// It never waits, so a job that Local cannot start yet is still free to go to a daemon.
func (f *fallback) admit(job job) (func(context.Context) (Proof, error), error) {
	if err := f.whyNot(); err != nil {
		return nil, err
	}
	if job.kind.isSealing() {
		select {
		case f.sealingSlots <- struct{}{}:
		default:
			return nil, nil
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.counts[job.kind]++
	return func(ctx context.Context) (Proof, error) { return f.prove(ctx, job) }, nil
}

func (f *fallback) prove(ctx context.Context, job job) (Proof, error) {
	work := func(ctx context.Context) (Proof, error) { return proveLocally(ctx, f.config.Local, job) }
	if job.kind == KindWinningPoSt {
		defer f.preemptor.preempt()()
	} else if job.kind.isSealing() {
		defer func() { <-f.sealingSlots }()
		work = f.preemptor.preemptible(work)
	}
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
