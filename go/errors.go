package outrigger

import (
	"errors"
	"fmt"
	"net"

	"outrigger/internal/wire"
)

// The errors to test for with [errors.Is]. A call also returns its context's error, and
// [net.ErrClosed] if it needs the daemon after [Client.Close].
var (
	// ErrUnavailable says that the daemon is absent, or was lost during the call.
	ErrUnavailable = errors.New("outrigger: unavailable")
	// ErrBusy says that the daemon's queue is full.
	ErrBusy = errors.New("outrigger: busy")
	// ErrBadInput says that the request is malformed, inconsistent or too large. Sending it again
	// will not help.
	ErrBadInput = errors.New("outrigger: bad input")
	// ErrDevice says that the daemon's GPUs failed at every attempt, or have all been taken out of service
	// (see [Device.Benched]).
	ErrDevice = errors.New("outrigger: device fault")
	// ErrVersion says that the daemon is too old for this package.
	ErrVersion = errors.New("outrigger: version mismatch")
	// ErrParameters says that the daemon's parameter files are missing, unreadable or damaged.
	ErrParameters = errors.New("outrigger: bad parameters")
	// ErrMemory says that the daemon has too little RAM or VRAM for the proof.
	ErrMemory = errors.New("outrigger: out of memory")
	// ErrCancelled says that someone cancelled the job at the daemon.
	ErrCancelled = errors.New("outrigger: cancelled at the daemon")
	// ErrInternal says that the daemon has a bug.
	ErrInternal = errors.New("outrigger: internal error")

	errClosed   = fmt.Errorf("outrigger: the client is closed: %w", net.ErrClosed)
	errLost     = fmt.Errorf("%w: lost the daemon", ErrUnavailable)
	errStopping = fmt.Errorf("%w: the daemon is stopping", ErrUnavailable)
)

var errorsByCause = map[wire.Cause]error{
	wire.CauseInput:      ErrBadInput,
	wire.CauseParameters: ErrParameters,
	wire.CauseDevice:     ErrDevice,
	wire.CauseBusy:       ErrBusy,
	wire.CauseCancelled:  ErrCancelled,
	wire.CauseInternal:   ErrInternal,
	wire.CauseMemory:     ErrMemory,
	wire.CauseStopping:   errStopping,
}

func errorOf(failure *wire.Failure) error {
	if cause, isKnown := errorsByCause[failure.Cause]; isKnown {
		return fmt.Errorf("%w: %s", cause, failure.Message)
	}
	return fmt.Errorf("outrigger: failure %d: %s", failure.Cause, failure.Message)
}
