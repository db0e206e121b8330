package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"outrigger/internal/wire"
)

// errNotSent marks the loss of a daemon before a request has left, which therefore cannot be the cause.
var errNotSent = errors.New("the request was not sent")

// send makes one call for a proof, to a daemon that was connected in the given state.
func (c *connector) send(ctx context.Context, state *connectionState, kind Kind, call wire.Call) (Proof, error) {
	// The daemon would refuse a request of this size, and sending it would delay the other calls.
	if limit := state.status.MaxRequestBytes; call.Size() > limit {
		return Proof{}, fmt.Errorf("%w: the request has %d bytes, and the daemon takes %d (daemon.max_request_size)",
			ErrBadInput, call.Size(), limit)
	}
	answer, err := c.call(ctx, state, kind, call)
	if err != nil {
		return Proof{}, cmp.Or(ctx.Err(), err)
	}
	if answer.Failure != nil {
		c.noteFailure(kind, answer.Failure.Cause)
		return Proof{}, errorOf(answer.Failure)
	}
	if kind.isSealing() {
		c.sealingFailedAt.Store(nil)
	}
	proof := Proof{Bytes: answer.Proof.Bytes, JobID: answer.Proof.JobID, Stages: map[string]time.Duration{}}
	for stage, micros := range answer.Proof.Micros {
		proof.Stages[stage] = time.Duration(micros) * time.Microsecond
	}
	return proof, nil
}

// call chooses the connection. A WinningPoSt is small and cannot wait, so it takes the main one, which is open
// already. So does a WindowPoSt if the daemon takes no further connection.
func (c *connector) call(ctx context.Context, state *connectionState, kind Kind, call wire.Call) (wire.Answer, error) {
	if kind != KindWinningPoSt {
		answer, err := c.upload(ctx, state, kind, call)
		if !errors.Is(err, errNoConnection) {
			return answer, c.lostError(err)
		}
		// Either the daemon has just gone, or it is full.
		switch _, statusErr := queryStatus(ctx, state.conn); {
		case statusErr == errClosed:
			return wire.Answer{}, errClosed
		case statusErr != nil:
			return wire.Answer{}, fmt.Errorf("%w, and %w", c.lostError(statusErr), errNotSent)
		case kind.isSealing():
			return wire.Answer{}, fmt.Errorf("%w: the daemon at %s is at daemon.max_connections: %v", ErrBusy, c.address, err)
		}
	}
	answer, err := state.conn.Call(ctx, call)
	return answer, c.lostError(err)
}

// upload gives the call to the uploader for its kind, and ends it if the daemon falls silent.
func (c *connector) upload(ctx context.Context, state *connectionState, kind Kind, call wire.Call) (wire.Answer, error) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(state.heard, func() { end(context.Cause(state.heard)) })()
	if !kind.isSealing() {
		return c.windowUploads.call(ctx, call)
	}
	return c.sealingUploads.call(ctx, call)
}

// noteFailure updates what the client knows of the daemon.
func (c *connector) noteFailure(kind Kind, cause wire.Cause) {
	switch cause {
	case wire.CauseParameters, wire.CauseDevice, wire.CauseMemory:
		if now := time.Now(); kind.isSealing() {
			c.sealingFailedAt.Store(&now)
		}
	}
	c.wakeUp()
}
