package outrigger

import (
	"context"
	"sync"
)

// preemptor lets a local WinningPoSt interrupt local sealing. Curio's prover, ffiselect, serves a GPU's
// callers in order, and a block cannot wait for a PoRep to finish.
type preemptor struct {
	mu sync.Mutex
	// holders counts the WinningPoSts that are running.
	holders int
	// free is closed while no WinningPoSt runs. nextPreemption is cancelled when holders next rises from
	// zero.
	free           chan struct{}
	nextPreemption context.Context
	interrupt      context.CancelFunc
}

func newPreemptor() *preemptor {
	p := &preemptor{free: make(chan struct{})}
	p.nextPreemption, p.interrupt = context.WithCancel(context.Background())
	close(p.free)
	return p
}

// preempt interrupts all preemptible work, and keeps it waiting until release is called.
func (p *preemptor) preempt() (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holders++; p.holders == 1 {
		p.interrupt()
		p.nextPreemption, p.interrupt = context.WithCancel(context.Background())
		p.free = make(chan struct{})
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.holders--; p.holders == 0 {
			close(p.free)
		}
	}
}

// preemptible wraps work so that it waits while a WinningPoSt runs, is cancelled when one begins, and is
// started again afterwards.
func (p *preemptor) preemptible(work func(context.Context) (Proof, error)) func(context.Context) (Proof, error) {
	return func(ctx context.Context) (Proof, error) {
		for {
			p.mu.Lock()
			free, preemption := p.free, p.nextPreemption
			p.mu.Unlock()
			select {
			case <-free:
			case <-ctx.Done():
				return Proof{}, ctx.Err()
			}
			attempt, cancel := context.WithCancel(ctx)
			stopWatching := context.AfterFunc(preemption, cancel)
			proof, err := work(attempt)
			stopWatching()
			cancel()
			if err == nil || ctx.Err() != nil || preemption.Err() == nil {
				return proof, err
			}
		}
	}
}
