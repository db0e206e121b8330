package outrigger

import (
	"context"
	"sync"
)

// preemptor lets a local WinningPoSt interrupt local sealing. ffiselect serves a GPU's callers in
// order, and a block cannot wait out a C2.
type preemptor struct {
	mu      sync.Mutex
	holders int
	// free is closed while there are no holders. nextTaken ends when there next are some.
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

// preemptible makes work wait for the holders, stop for a new one, and start again after it.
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
