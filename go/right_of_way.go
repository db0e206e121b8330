package outrigger

import (
	"context"
	"sync"
)

// rightOfWay lets a local WinningPoSt interrupt local sealing. ffiselect serves a GPU's callers in
// order, and a block cannot wait out a C2.
type rightOfWay struct {
	mu      sync.Mutex
	holders int
	// free is closed while there are no holders. nextTaken ends when there next are some.
	free      chan struct{}
	nextTaken context.Context
	interrupt context.CancelFunc
}

func newRightOfWay() *rightOfWay {
	r := &rightOfWay{free: make(chan struct{})}
	r.nextTaken, r.interrupt = context.WithCancel(context.Background())
	close(r.free)
	return r
}

func (r *rightOfWay) take() (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holders++; r.holders == 1 {
		r.interrupt()
		r.nextTaken, r.interrupt = context.WithCancel(context.Background())
		r.free = make(chan struct{})
	}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.holders--; r.holders == 0 {
			close(r.free)
		}
	}
}

// yielding makes work wait for the holders, stop for a new one, and start again after it.
func (r *rightOfWay) yielding(work func(context.Context) (Proof, error)) func(context.Context) (Proof, error) {
	return func(ctx context.Context) (Proof, error) {
		for {
			r.mu.Lock()
			free, taken := r.free, r.nextTaken
			r.mu.Unlock()
			select {
			case <-free:
			case <-ctx.Done():
				return Proof{}, ctx.Err()
			}
			turn, cancel := context.WithCancel(ctx)
			stopWatching := context.AfterFunc(taken, cancel)
			proof, err := work(turn)
			stopWatching()
			cancel()
			if err == nil || ctx.Err() != nil || taken.Err() == nil {
				return proof, err
			}
		}
	}
}
