package outrigger

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"outrigger/internal/wire"
)

const (
	// pollPeriod is short beside the 3 seconds between the rounds of Curio's scheduler, which goes by the status.
	pollPeriod = time.Second
	// recheckPeriod is how often a lost daemon is polled, and how often a call that waits looks at its provers. It is
	// short beside the seconds that a WinningPoSt can spare.
	recheckPeriod = 250 * time.Millisecond
)

// silenceLimit is how long a poll waits for its answer: enough for TCP to repeat a lost packet six times. It is a
// variable so that tests can shorten it.
var silenceLimit = 20 * time.Second

// poller asks one daemon for its status, again and again. It alone judges whether that daemon is alive: a call for a
// proof may be silent for any time, since the daemon leaves a request unread until it has the memory.
type poller struct {
	daemon       *daemon
	log          *slog.Logger
	silenceLimit time.Duration
	// conn is kept from one poll to the next. It is nil after a failure.
	conn *connection
	// known is the latest Availability that had a Status.
	known wire.Availability
	// responsive is that of the views, and markSilent ends it.
	responsive context.Context
	markSilent context.CancelCauseFunc
}

// newPoller gives the daemon its first view. ctx ends when the client is closed.
func newPoller(ctx context.Context, d *daemon, log *slog.Logger) *poller {
	p := &poller{daemon: d, log: log.With("address", d.address.String()), silenceLimit: silenceLimit}
	p.responsive, p.markSilent = context.WithCancelCause(ctx)
	d.publish(view{
		responsive: p.responsive, lostAt: time.Now(),
		err: fmt.Errorf("%w: the daemon at %s has not answered yet", ErrUnavailable, d.address),
	})
	return p
}

func (p *poller) run(ctx context.Context) {
	for ctx.Err() == nil {
		next := p.poll(ctx)
		if ctx.Err() != nil {
			break
		}
		p.logChange(p.daemon.view(), &next)
		p.daemon.publish(next)
		period := pollPeriod
		if next.err != nil {
			period = recheckPeriod
		}
		select {
		case <-time.After(period):
		case <-p.daemon.pollNow:
		case <-ctx.Done():
		}
	}
	p.hangUp()
	p.markSilent(errClosed)
	p.daemon.publish(view{polledAt: time.Now(), responsive: p.responsive, err: errClosed})
}

func (p *poller) poll(ctx context.Context) view {
	next := view{polledAt: time.Now()}
	// The limit is no deadline, which the daemon would be told: it must answer however late it reads the call.
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	defer time.AfterFunc(p.silenceLimit, func() { giveUp(fmt.Errorf("it gave no answer for %v", p.silenceLimit)) }).Stop()

	if p.daemon.mustRedial.Swap(false) {
		p.hangUp()
	}
	sentBefore, hadConnection := p.daemon.sealingSent.Load(), p.conn != nil
	next.err = p.ask(waiting, &next)
	if next.err != nil && hadConnection && waiting.Err() == nil {
		// The end of a connection says nothing of the daemon, which closes idle ones when it is full.
		next.err = p.ask(waiting, &next)
	}
	next.ownSealing = int(min(sentBefore, p.daemon.sealingSent.Load()))

	if next.err != nil && waiting.Err() != nil {
		p.markSilent(context.Cause(waiting))
	} else if p.responsive.Err() != nil {
		p.responsive, p.markSilent = context.WithCancelCause(ctx)
	}
	next.responsive, next.lostAt = p.responsive, time.Now()
	if previous := p.daemon.view(); previous.err != nil {
		next.lostAt = previous.lostAt
	}
	return next
}

// ask puts the daemon's status into a view.
func (p *poller) ask(ctx context.Context, into *view) (err error) {
	if p.conn == nil {
		if p.conn, err = connect(ctx, p.daemon.address); err != nil {
			return err
		}
	}
	if p.conn.protocol >= wire.AvailabilityProtocol && p.daemon.statusWaiters.Load() == 0 {
		err = p.askForChanges(ctx, into)
	} else {
		err = p.askForStatus(ctx, into)
	}
	if err != nil {
		p.hangUp()
		return p.daemon.lostError(err)
	}
	return nil
}

func (p *poller) askForStatus(ctx context.Context, into *view) error {
	answer, err := p.conn.Call(ctx, wire.Status(), nil)
	if err != nil {
		return err
	}
	into.statusJSON = answer.Status
	into.status, err = parseStatus(p.conn.software, answer.Status)
	return err
}

func (p *poller) askForChanges(ctx context.Context, into *view) error {
	answer, err := p.conn.Call(ctx, wire.Poll(p.known.Digest), nil)
	if err != nil {
		return err
	}
	if answer.Failure != nil {
		return errorOf(answer.Failure)
	}
	if len(answer.Availability.Status) > 0 {
		p.known = answer.Availability
	}
	into.status, err = parseStatus(p.conn.software, p.known.Status)
	into.status.UptimeSeconds = float64(answer.Availability.UptimeMicros) / 1e6
	return err
}

func (p *poller) hangUp() {
	if p.conn != nil {
		p.conn.Close()
		p.conn = nil
	}
}

func (p *poller) logChange(previous, next *view) {
	switch {
	case next.err != nil && !previous.isLost():
		p.log.Warn("the Outrigger daemon is unavailable", "error", next.err.Error())
	case next.err == nil && (previous.err != nil || next.hasStartedAfter(previous.polledAt)):
		p.log.Info("connected to the Outrigger daemon", "software", next.status.Software)
		if next.status.TestParamsAllowed {
			p.log.Warn("the Outrigger daemon allows TEST PARAMETERS, whose proofs no network accepts")
		}
	}
}
