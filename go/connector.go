package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"time"
)

const (
	// The pause between attempts to connect doubles from minPause to maxPause. While a call is waiting for
	// the daemon, the pause ends after minPause.
	minPause, maxPause = 50 * time.Millisecond, 2 * time.Second
	// How long a call whose Grace has run out waits for one more attempt.
	finalAttemptWait = time.Second
	pollPeriod       = time.Second
)

// responseTimeout is how long a connected daemon may leave a query unanswered, or accept no bytes. It is a
// variable so that tests can shorten it.
var responseTimeout = 20 * time.Second

var errClosed = fmt.Errorf("outrigger: the client is closed: %w", net.ErrClosed)

// connector is the client's side of one daemon. It keeps the main connection open, and polls the daemon's status
// on it. The poll is also how it notices a daemon that has frozen.
type connector struct {
	address address
	timeout time.Duration
	log     *slog.Logger
	state   atomic.Pointer[connectionState]
	// sealingUploads and windowUploads carry the large requests.
	sealingUploads, windowUploads *uploader
	// sealingFailedAt is set if the latest PoRep or Snap failed through the daemon's fault.
	sealingFailedAt atomic.Pointer[time.Time]
	wake            chan struct{}
	stop            context.CancelFunc
	stopped         chan struct{}
	// Only the connector's goroutine uses these. Others find heard in the state.
	heard    context.Context
	endHeard context.CancelCauseFunc
}

// connectionState is an immutable snapshot. The connector's goroutine publishes a new one for each change.
type connectionState struct {
	// These are set while the daemon is connected.
	conn   *connection
	status Status
	// sealingLimit is the daemon's limit on sealing jobs, minus the jobs of other callers.
	sealingLimit int

	// These are set while the daemon is not connected. err is nil until the first attempt has failed.
	err            error
	lostAt         time.Time
	failedAttempts int

	// heard ends when the daemon falls silent or the client is closed, and the uploaders' calls end with it.
	// It outlasts a main connection that the daemon merely closes, as it does with an idle one when it is full.
	heard context.Context

	// replaced is closed when the next state is published. reconnected is closed when a new connection is
	// made, or the client is closed.
	replaced, reconnected chan struct{}
}

func (s *connectionState) isUp() bool { return s.conn != nil && s.conn.Err() == nil }

func startConnector(address address, log *slog.Logger) *connector {
	ctx, stop := context.WithCancel(context.Background())
	c := &connector{
		address: address, timeout: responseTimeout, log: log.With("address", address.String()),
		wake: make(chan struct{}, 1), stop: stop, stopped: make(chan struct{}),
	}
	// The daemon leaves a sealing request unread for as long as it lacks the memory, which is no sign of trouble.
	c.sealingUploads = newUploader(address, 0)
	c.windowUploads = newUploader(address, c.timeout)
	c.heard, c.endHeard = context.WithCancelCause(context.Background())
	c.state.Store(&connectionState{
		lostAt: time.Now(), heard: c.heard, reconnected: make(chan struct{}), replaced: make(chan struct{}),
	})
	go c.run(ctx)
	return c
}

func (c *connector) current() *connectionState { return c.state.Load() }

func (c *connector) close() {
	c.stop()
	<-c.stopped
}

// wakeUp brings the next poll, or the next attempt to connect, forward.
func (c *connector) wakeUp() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// await waits until the daemon is connected, and returns that state. With an error it returns the last state
// that it saw. It gives up once the daemon has been gone for longer than grace, but first waits up to
// finalAttemptWait for one more attempt, since the daemon may have returned after the last one.
func (c *connector) await(ctx context.Context, grace time.Duration) (*connectionState, error) {
	began := time.Now()
	for first := c.current(); ; {
		state := c.current()
		var giveUp <-chan time.Time
		switch graceLeft := time.Until(state.lostAt.Add(grace)); {
		case state.isUp():
			return state, nil
		case state.err == errClosed:
			return state, state.err
		case state.failedAttempts > first.failedAttempts && (graceLeft <= 0 || errors.Is(state.err, ErrVersion)):
			return state, state.err
		case state.err != nil:
			giveUp = time.After(max(graceLeft, finalAttemptWait-time.Since(began)))
		}
		c.wakeUp()
		select {
		case <-state.replaced:
		case <-giveUp:
			return state, state.err
		case <-ctx.Done():
			return state, ctx.Err()
		}
	}
}

func (c *connector) status(ctx context.Context) (Status, error) {
	state, err := c.await(ctx, 0)
	if err != nil {
		return Status{}, err
	}
	status, err := queryStatus(ctx, state.conn)
	if err != nil {
		return Status{}, cmp.Or(ctx.Err(), c.lostError(err))
	}
	return status, nil
}

// lostError wraps the error of an established connection in ErrUnavailable. It keeps only the error's text,
// so that errors.Is cannot mistake a socket's timeout for the caller's own deadline. It leaves nil as it is.
func (c *connector) lostError(err error) error {
	if err == nil || err == errClosed {
		return err
	}
	return fmt.Errorf("%w: lost the daemon at %s: %v", ErrUnavailable, c.address, err)
}

func (c *connector) run(ctx context.Context) {
	defer close(c.stopped)
	defer func() {
		c.endHeard(errClosed)
		c.publish(connectionState{err: errClosed})
	}()
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		began := time.Now()
		err := c.connectAndWatch(ctx)
		if ctx.Err() != nil {
			return
		}
		down := *c.current()
		if down.conn != nil {
			if errors.Is(down.conn.Err(), os.ErrDeadlineExceeded) {
				c.endUploads(down.conn.Err())
			}
			down, pause = connectionState{lostAt: time.Now()}, minPause
		} else {
			if time.Since(began) >= connectTimeout && time.Since(down.lostAt) >= c.timeout {
				c.endUploads(fmt.Errorf("it gave no answer for %v", c.timeout))
			}
			down.failedAttempts++
		}
		if down.err == nil {
			c.log.Warn("the Outrigger daemon is unavailable", "error", err.Error())
		}
		down.err = err
		c.publish(down)
		if !c.sleep(ctx, pause/2+rand.N(pause/2), nil) {
			return
		}
	}
}

// endUploads ends the uploaders' calls to a daemon that has fallen silent.
func (c *connector) endUploads(reason error) {
	c.endHeard(reason)
	c.heard, c.endHeard = context.WithCancelCause(context.Background())
}

// sleep waits for pause, or until lost is closed. After minPause, wakeUp ends the wait too. It returns false
// if the client has been closed.
func (c *connector) sleep(ctx context.Context, pause time.Duration, lost <-chan struct{}) bool {
	var wake chan struct{}
	for elapsed, earliest := time.After(pause), time.After(minPause); ; {
		select {
		case <-earliest:
			wake = c.wake
			continue
		case <-wake:
		case <-elapsed:
		case <-lost:
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
}

func (c *connector) publish(state connectionState) {
	old := c.current()
	state.heard, state.replaced, state.reconnected = c.heard, make(chan struct{}), old.reconnected
	isNew := state.conn != nil && state.conn != old.conn || state.err == errClosed
	if isNew {
		state.reconnected = make(chan struct{})
		c.sealingFailedAt.Store(nil)
	}
	c.state.Store(&state)
	if isNew {
		close(old.reconnected)
	}
	close(old.replaced)
}

// connectAndWatch returns when the attempt fails or its connection ends.
func (c *connector) connectAndWatch(ctx context.Context) error {
	conn, err := connect(ctx, c.address, c.timeout)
	if err != nil {
		return err
	}
	for isNew := true; ; isNew = false {
		ours := c.sealingUploads.calls.Load()
		status, err := queryStatus(ctx, conn)
		if err != nil {
			if ctx.Err() != nil {
				err = errClosed
			}
			conn.Close(err)
			return c.lostError(err)
		}
		if isNew {
			c.log.Info("connected to the Outrigger daemon", "software", status.Software)
			if status.TestParamsAllowed {
				c.log.Warn("the Outrigger daemon allows TEST PARAMETERS, whose proofs no network accepts")
			}
		}
		// One of our calls may have begun or ended during the query, and must not be counted as another
		// caller's job.
		limit := min(status.freePlaces(KindPoRep)+int(max(ours, c.sealingUploads.calls.Load())), status.MaxJobs)
		c.publish(connectionState{conn: conn, status: status, sealingLimit: limit})
		c.sleep(ctx, pollPeriod, conn.Done())
	}
}
