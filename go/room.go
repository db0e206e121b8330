package outrigger

import (
	"errors"
	"slices"
)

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
// A daemon is ready as its [Status.Readiness] says, except that it is not ready for a PoSt of which its [Status.Room]
// admits no more.
func (c *Client) Room(kind Kind, sectorSize uint64, claimed int) (int, error) {
	wanted := circuit{kind, sectorSize}
	if err := wanted.check(); err != nil {
		return 0, err
	}
	limit, err := c.limit(wanted)
	if kind.isSealing() && c.config.MaxPending > 0 {
		limit = min(limit, c.config.MaxPending)
	}
	return max(limit-claimed, 0), err
}

// HasReadyDaemon says whether a daemon is ready for the proof, in the terms of [Client.Room]. If none is, any room
// is Local's, which a scheduler may want to fill more slowly. It never blocks.
func (c *Client) HasReadyDaemon(kind Kind, sectorSize uint64) bool {
	wanted := circuit{kind, sectorSize}
	if wanted.check() != nil {
		return false
	}
	seen, _ := c.firstReady(wanted)
	return seen != nil
}

// HasLiveDaemon says whether a daemon answered its latest poll, ready or not. It never blocks.
func (c *Client) HasLiveDaemon() bool {
	return slices.ContainsFunc(c.daemons, func(d *daemon) bool { return d.view().err == nil })
}

func (c *Client) limit(wanted circuit) (int, error) {
	if len(c.daemons) == 0 {
		return unlimited, nil
	}
	seen, reasons := c.firstReady(wanted)
	if seen != nil {
		return seen.limit(wanted.kind), nil
	}
	limit, reason := c.fallback.limit(wanted.kind)
	if limit > 0 {
		return limit, nil
	}
	return 0, errors.Join(append(reasons, reason)...)
}

// firstReady returns the view of the first daemon that is ready for the circuit, or else why none is.
func (c *Client) firstReady(wanted circuit) (_ *view, reasons []error) {
	for _, daemon := range c.daemons {
		seen := daemon.view()
		reason := daemon.whyNot(seen, wanted)
		if reason == nil {
			return seen, nil
		}
		reasons = append(reasons, reason)
	}
	return nil, reasons
}

func (v *view) limit(kind Kind) int {
	switch room := v.status.roomFor(kind); kind {
	case KindWindowPoSt:
		return min(room, v.status.devicesFor(kind))
	case KindWinningPoSt:
		return room
	default:
		// The caller's own jobs are among those that it has claimed, and must not count twice.
		return min(room+v.ownSealing, v.status.MaxJobs)
	}
}
