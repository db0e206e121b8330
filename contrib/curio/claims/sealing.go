package claims

import (
	"context"
	"errors"
	"time"

	"outrigger"
)

const (
	// placeWait is about what a card takes to finish a proof, which frees a place.
	placeWait = 5 * time.Second
	// placeLimit returns a task to the cluster from a queue that has stopped moving.
	placeLimit = 30 * time.Minute
)

// Seal asks for a PoRep or a Snap, and waits for a place if the daemon's queue is full. Nodes that share a daemon can
// claim its last place at once, and Curio gives a Snap only three attempts, with no pause.
func Seal[Request any](ctx context.Context, prove func(context.Context, Request) (outrigger.Proof, error), request Request) (outrigger.Proof, error) {
	for began := time.Now(); ; {
		proof, err := prove(ctx, request)
		if !errors.Is(err, outrigger.ErrBusy) || time.Since(began) >= placeLimit {
			return proof, err
		}
		select {
		case <-time.After(placeWait):
		case <-ctx.Done():
			return proof, errors.Join(ctx.Err(), err)
		}
	}
}
