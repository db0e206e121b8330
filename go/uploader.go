package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"outrigger/internal/wire"
)

var errNoConnection = errors.New("no connection could be opened for the request")

// uploader makes one class of large calls to a daemon, each on a connection of its own.
//
// A connection's frames are read in order, and the daemon leaves a request unread while it lacks the memory. On a
// shared connection, that would hold up every PoSt, status poll and cancellation behind it.
type uploader struct {
	address    address
	maxSilence time.Duration
	// turn is held while a request is sent. Requests that shared a slow link would all arrive late.
	turn chan struct{}
	// calls counts the calls that have a connection.
	calls atomic.Int32
}

func newUploader(address address, maxSilence time.Duration) *uploader {
	return &uploader{address: address, maxSilence: maxSilence, turn: make(chan struct{}, 1)}
}

// call returns the cause of ctx if that ends first. Closing the connection then cancels the job at the daemon, even
// in the middle of the request.
func (u *uploader) call(ctx context.Context, call wire.Call) (wire.Answer, error) {
	select {
	case u.turn <- struct{}{}:
	case <-ctx.Done():
		return wire.Answer{}, context.Cause(ctx)
	}
	endTurn := sync.OnceFunc(func() { <-u.turn })
	defer endTurn()

	conn, err := connect(ctx, u.address, u.maxSilence)
	if err != nil {
		return wire.Answer{}, cmp.Or(context.Cause(ctx), fmt.Errorf("%w: %v", errNoConnection, err))
	}
	defer conn.Close(net.ErrClosed)
	u.calls.Add(1)
	defer u.calls.Add(-1)
	answer, err := conn.Upload(ctx, call, endTurn)
	if err != nil {
		return wire.Answer{}, cmp.Or(context.Cause(ctx), err)
	}
	return answer, nil
}
