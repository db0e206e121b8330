package outrigger

import "fmt"

// whyNot returns nil if the daemon is ready for the circuit, and otherwise the reason. A full queue counts against it
// only for a PoSt, which would go on to the next prover.
func (d *daemon) whyNot(seen *view, wanted circuit) error {
	if seen.err != nil {
		return seen.err
	}
	if err := seen.status.whyNot(wanted); err != nil {
		return fmt.Errorf("outrigger: the daemon at %s is not ready: %w", d.address, err)
	}
	if !wanted.kind.isSealing() && seen.status.roomFor(wanted.kind) == 0 {
		return fmt.Errorf("%w: the daemon at %s admits no more such PoSts (daemon.max_jobs)", ErrBusy, d.address)
	}
	return nil
}

func (s Status) whyNot(wanted circuit) error {
	ids := wanted.ids()
	for _, id := range ids {
		if s.Readiness[id].Ready {
			return nil
		}
	}
	if len(ids) != 1 {
		return fmt.Errorf("it can prove %s at no sector size", wanted.kind)
	}
	return fmt.Errorf("%s: %s", ids[0], s.Readiness[ids[0]].Reason)
}
