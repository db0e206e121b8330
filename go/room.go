package outrigger

import (
	"errors"
	"fmt"
	"math"
)

const unlimited = math.MaxInt32

// Room says how many more proofs of a kind to take on. sectorSize is in bytes, and zero means any size. claimed
// is the number that the caller has taken on already, whether or not it has sent them: PoReps and Snaps
// together, or PoSts of this kind. Room never blocks: it uses each daemon's status, which is polled once a second.
//
// The limit is that of the first daemon that is ready for the proof:
//
//   - For a PoRep or a Snap, the places that other callers leave in its queue, up to [Config.MaxPending].
//   - For a WindowPoSt, one for each device, so that a deadline's other partitions go to other machines.
//   - For a WinningPoSt, the places in its queue.
//
// If no daemon is ready but there is a fallback that is Ready, the limit is [Config.MaxFallbacks] for sealing and
// one for a WindowPoSt, so that other machines get the work that would only queue here. If nothing can make the
// proof, the room is zero and the error gives each reason.
//
// A daemon is ready as its [Status.Readiness] says, except that it cannot seal for a minute after it has failed a
// sealing job through its own fault.
// A daemon is not ready for a PoSt while its queue
// for that kind is full, since the PoSt would go on to the next prover.
func (c *Client) Room(kind Kind, sectorSize uint64, claimed int) (int, error) {
	wanted := circuit{kind, sectorSize}
	if err := wanted.check(); err != nil {
		return 0, err
	}
	return c.room(claimed, wanted)
}

// HasReadyDaemon says whether a daemon is ready for the proof, in the terms of [Client.Room]. If none is, any room
// is Local's, which a scheduler may want to fill more slowly. It never blocks.
func (c *Client) HasReadyDaemon(kind Kind, sectorSize uint64) bool {
	wanted := circuit{kind, sectorSize}
	if wanted.check() != nil {
		return false
	}
	state, _ := c.firstReady([]circuit{wanted})
	return state != nil
}

// room is the room for any of the circuits, which are all for sealing or all of one kind.
func (c *Client) room(claimed int, anyOf ...circuit) (int, error) {
	limit, err := c.limit(anyOf)
	if anyOf[0].kind.isSealing() && c.config.MaxPending > 0 {
		limit = min(limit, c.config.MaxPending)
	}
	return max(limit-claimed, 0), err
}

func (c *Client) limit(anyOf []circuit) (int, error) {
	if len(c.daemons) == 0 {
		return unlimited, nil
	}
	state, reasons := c.firstReady(anyOf)
	if state != nil {
		return state.limit(anyOf[0].kind), nil
	}
	limit, reason := c.fallback.limit(anyOf[0].kind)
	if limit > 0 {
		return limit, nil
	}
	return 0, errors.Join(append(reasons, reason)...)
}

// firstReady returns the state of the first daemon that is ready for any of the circuits, or else why none is.
func (c *Client) firstReady(anyOf []circuit) (_ *connectionState, reasons []error) {
	for _, daemon := range c.daemons {
		state := daemon.current()
		for _, wanted := range anyOf {
			reason := daemon.whyNot(state, wanted)
			if reason == nil && !wanted.kind.isSealing() && state.status.freePlaces(wanted.kind) == 0 {
				reason = fmt.Errorf("%w: the daemon at %s has as many such PoSts as daemon.max_jobs allows", ErrBusy, daemon.address)
			}
			if reason == nil {
				return state, nil
			}
			reasons = append(reasons, reason)
		}
	}
	return nil, reasons
}

func (s *connectionState) limit(kind Kind) int {
	switch kind {
	case KindWindowPoSt:
		return min(s.status.devicesFor(kind), s.status.freePlaces(kind))
	case KindWinningPoSt:
		return s.status.freePlaces(kind)
	default:
		return s.sealingLimit
	}
}
