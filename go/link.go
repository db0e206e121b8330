package outrigger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"outrigger/internal/rpc"
	"outrigger/internal/wire"
)

const (
	connectTimeout = 5 * time.Second
	// The pause between attempts doubles from the first to the second. A call that waits keeps it short.
	minPause, maxPause = 50 * time.Millisecond, 2 * time.Second
	// How long a call with no grace left waits for one more attempt.
	lastChance = time.Second
	pollPeriod = time.Second
	// How long a daemon that has failed a sealing job is offered no more.
	coolDown = time.Minute
)

// silenceLimit is how long a connected daemon may stay silent. Tests shorten it.
var silenceLimit = 20 * time.Second

var errClosed = fmt.Errorf("outrigger: the client is closed: %w", net.ErrClosed)

// link keeps a connection to the daemon, and polls its status, which is also the heartbeat.
type link struct {
	address  address
	patience time.Duration
	log      *slog.Logger
	state    atomic.Pointer[linkState]
	// sealingCalls counts the daemon's sealing jobs that are ours.
	sealingCalls atomic.Int32
	// sealingFailedAt is set if the last of those failed, and the daemon was to blame.
	sealingFailedAt atomic.Pointer[time.Time]
	wake            chan struct{}
	stop            context.CancelFunc
	stopped         chan struct{}
}

// linkState never changes: the link's goroutine replaces it.
type linkState struct {
	// While the daemon is up.
	conn     *rpc.Conn
	software string
	// sealingShare is the daemon's limit less other callers' jobs.
	sealingShare, maxRequestBytes int
	canSeal                       bool

	// While it is down. Before the first attempt has ended there is no error yet.
	err            error
	lostAt         time.Time
	failedAttempts int

	// Closed by the next state, and by the next connection or the client's end.
	replaced, reconnected chan struct{}
}

func (s *linkState) isUp() bool { return s.conn != nil && s.conn.Err() == nil }

func startLink(address address, log *slog.Logger) *link {
	ctx, stop := context.WithCancel(context.Background())
	l := &link{
		address: address, patience: silenceLimit, log: log.With("address", address.String()),
		wake: make(chan struct{}, 1), stop: stop, stopped: make(chan struct{}),
	}
	l.state.Store(&linkState{lostAt: time.Now(), reconnected: make(chan struct{}), replaced: make(chan struct{})})
	go l.run(ctx)
	return l
}

func (l *link) current() *linkState { return l.state.Load() }

func (l *link) close() {
	l.stop()
	<-l.stopped
}

// hurry brings the next poll or attempt forward.
func (l *link) hurry() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// await gives a state that is up, or the last one that it saw. It gives up once the daemon has been gone for longer than
// grace, but not on old news: one more attempt must have failed.
func (l *link) await(ctx context.Context, grace time.Duration) (*linkState, error) {
	began := time.Now()
	for first := l.current(); ; {
		state := l.current()
		var giveUp <-chan time.Time
		switch graceLeft := time.Until(state.lostAt.Add(grace)); {
		case state.isUp():
			return state, nil
		case state.err == errClosed:
			return state, state.err
		case state.failedAttempts > first.failedAttempts && (graceLeft <= 0 || errors.Is(state.err, ErrVersion)):
			return state, state.err
		case state.err != nil:
			giveUp = time.After(max(graceLeft, lastChance-time.Since(began)))
		}
		l.hurry()
		select {
		case <-state.replaced:
		case <-giveUp:
			return state, state.err
		case <-ctx.Done():
			return state, ctx.Err()
		}
	}
}

func (l *link) status(ctx context.Context) (Status, error) {
	state, err := l.await(ctx, 0)
	if err != nil {
		return Status{}, err
	}
	status, err := askStatus(ctx, state.conn)
	if err != nil {
		return Status{}, cmp.Or(ctx.Err(), l.lost(err))
	}
	status.Software = state.software
	return status, nil
}

// lost explains the error of a connection that was up. It keeps only its text, so that a socket's
// error does not pass for one of the caller's.
func (l *link) lost(err error) error {
	if err == errClosed {
		return err
	}
	return fmt.Errorf("%w: lost the daemon at %s: %v", ErrUnavailable, l.address, err)
}

func (l *link) run(ctx context.Context) {
	defer close(l.stopped)
	defer func() { l.publish(linkState{err: errClosed}) }()
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		err := l.connectAndWatch(ctx)
		if ctx.Err() != nil {
			return
		}
		down := *l.current()
		if down.conn != nil {
			down, pause = linkState{lostAt: time.Now()}, minPause
		} else {
			down.failedAttempts++
		}
		if down.err == nil {
			l.log.Warn("the Outrigger daemon is unavailable", "error", err.Error())
		}
		down.err = err
		l.publish(down)
		if !l.rest(ctx, pause/2+rand.N(pause/2), nil) {
			return
		}
	}
}

// rest says whether the link is still wanted.
func (l *link) rest(ctx context.Context, pause time.Duration, lost <-chan struct{}) bool {
	var wake chan struct{}
	for rested, earliest := time.After(pause), time.After(minPause); ; {
		select {
		case <-earliest:
			wake = l.wake
			continue
		case <-wake:
		case <-rested:
		case <-lost:
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
}

func (l *link) publish(state linkState) {
	old := l.current()
	state.replaced, state.reconnected = make(chan struct{}), old.reconnected
	isNew := state.conn != nil && state.conn != old.conn || state.err == errClosed
	if isNew {
		state.reconnected = make(chan struct{})
		l.sealingFailedAt.Store(nil)
	}
	l.state.Store(&state)
	if isNew {
		close(old.reconnected)
	}
	close(old.replaced)
}

// canSeal says whether sealing work that is sent now is likely to be proved.
func (l *link) canSeal(state *linkState) bool {
	failedAt := l.sealingFailedAt.Load()
	return state.isUp() && state.canSeal && (failedAt == nil || time.Since(*failedAt) > coolDown)
}

// connectAndWatch returns when the attempt fails or its connection ends.
func (l *link) connectAndWatch(ctx context.Context) error {
	conn, daemon, err := l.connect(ctx)
	if err != nil {
		return err
	}
	for isNew := true; ; isNew = false {
		ours := l.sealingCalls.Load()
		status, err := askStatus(ctx, conn)
		if err != nil {
			if ctx.Err() != nil {
				err = errClosed
			}
			conn.Close(err)
			return l.lost(err)
		}
		if isNew {
			l.log.Info("connected to the Outrigger daemon", "software", daemon.Software)
			if status.TestParamsAllowed {
				l.log.Warn("the Outrigger daemon allows TEST PARAMETERS, whose proofs no network accepts")
			}
		}
		// A call may have begun or ended meanwhile, and must not be taken for a stranger's.
		share := min(status.capacity().Sealing+int(max(ours, l.sealingCalls.Load())), status.MaxJobs)
		l.publish(linkState{
			conn: conn, software: daemon.Software,
			sealingShare: share, maxRequestBytes: status.MaxRequestBytes, canSeal: status.canSeal(),
		})
		l.rest(ctx, pollPeriod, conn.Done())
	}
}

func (l *link) connect(ctx context.Context) (*rpc.Conn, wire.Version, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := l.address.dial(ctx)
	if err != nil {
		return nil, wire.Version{}, fmt.Errorf("%w: no daemon answers at %s: %v", ErrUnavailable, l.address, err)
	}
	conn := rpc.New(socket, l.patience)
	answer, err := conn.Ask(ctx, wire.Hello(wire.Version{Protocol: wire.Protocol, Software: "outrigger-go"}))
	switch daemon := answer.Version; {
	case err != nil:
		err = fmt.Errorf("%w: what listens at %s is stuck or full, refuses this user, wants TLS, or is not Outrigger (cuzk, perhaps): %v",
			ErrUnavailable, l.address, err)
	case daemon.Protocol < wire.Protocol:
		err = fmt.Errorf("%w: the daemon at %s (%q) has protocol %d, and this client needs %d: upgrade the daemon",
			ErrVersion, l.address, daemon.Software, daemon.Protocol, wire.Protocol)
	default:
		return conn, daemon, nil
	}
	conn.Close(err)
	return nil, wire.Version{}, err
}

func askStatus(ctx context.Context, conn *rpc.Conn) (status Status, err error) {
	answer, err := conn.Ask(ctx, wire.Status())
	if err != nil {
		return status, err
	}
	if err := json.Unmarshal(answer.Status, &status); err != nil {
		return status, fmt.Errorf("its status is malformed: %w", err)
	}
	return status, nil
}
