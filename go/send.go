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
	conn, release, err := c.connectionFor(ctx, state, kind)
	if err != nil {
		return Proof{}, cmp.Or(ctx.Err(), err)
	}
	defer release()
	if call.Method == wire.MethodProvePersistently && conn.daemon.Protocol < wire.PersistentProtocol {
		call.Method = wire.MethodProve
	}
	if kind.isSealing() {
		c.sealingCalls.Add(1)
		defer c.sealingCalls.Add(-1)
	}
	answer, err := conn.Call(ctx, call)
	if err != nil {
		return Proof{}, cmp.Or(ctx.Err(), c.lostError(err))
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

// connectionFor chooses the connection for a kind of proof. A WinningPoSt is small and cannot wait, so it takes
// the main connection, which is open already.
func (c *connector) connectionFor(ctx context.Context, state *connectionState, kind Kind) (_ *connection, release func(), _ error) {
	lane := c.sealingLane
	switch kind {
	case KindWinningPoSt:
		return state.conn, func() {}, nil
	case KindWindowPoSt:
		lane = c.windowLane
	}
	connecting, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(state.heard, stop)()
	conn, laneErr := lane.acquire(connecting)
	if laneErr == nil {
		return conn, func() { lane.release(conn) }, nil
	}
	// Either the daemon has just gone, or it takes no further connection.
	if _, err := queryStatus(ctx, state.conn); err != nil {
		if err == errClosed {
			return nil, nil, err
		}
		return nil, nil, fmt.Errorf("%w, and %w", c.lostError(err), errNotSent)
	}
	if kind.isSealing() {
		return nil, nil, fmt.Errorf("%w: the daemon at %s takes no connection for sealing (daemon.max_connections): %v",
			ErrBusy, c.address, laneErr)
	}
	return state.conn, func() {}, nil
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
