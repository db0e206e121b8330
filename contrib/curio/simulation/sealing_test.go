package simulation

import (
	"context"
	"errors"
	"testing"
	"time"

	"outrigger"
	"outrigger/contrib/curio/claims"
)

func TestSealingWaitsForAPlaceButNotForEver(t *testing.T) {
	simulate(t, func(t *testing.T) {
		d := newDaemon()
		client := newClient(t, outrigger.Config{Address: d.address, Logger: discard})
		request := outrigger.Snap{VanillaProofs: [][]byte{make([]byte, 100)}}
		d.show(symptoms{isFull: true})
		if _, err := claims.Seal(t.Context(), client.Snap, request); !errors.Is(err, outrigger.ErrBusy) {
			t.Errorf("a queue that stays full gives %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
		defer cancel()
		if _, err := claims.Seal(ctx, client.Snap, request); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a caller that gives up gets %v", err)
		}
		time.AfterFunc(time.Minute, func() { d.show(symptoms{}) })
		if _, err := claims.Seal(t.Context(), client.Snap, request); err != nil {
			t.Error(err)
		}
	})
}
