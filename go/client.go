package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"outrigger/internal/wire"
)

// maxSends is how many times one request is sent to the daemon. There is a limit because the request itself
// may be what crashes the daemon.
const maxSends = 2

// winningTimeout is how long a WinningPoSt that can fall back waits for the daemon, which may be frozen. It
// is a variable so that tests can shorten it.
var winningTimeout = 5 * time.Second

// Client makes proofs. It is safe for concurrent use.
type Client struct {
	config Config
	// connector is nil if there is no Address.
	connector *connector
	fallback  *fallback
}

// New checks the configuration and starts to connect. The daemon need not be up.
func New(config Config) (*Client, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("outrigger: %w", err)
	}
	client := &Client{config: config, fallback: newFallback(config)}
	if config.Address != "" {
		address, err := parseAddress(config.Address)
		if err != nil {
			return nil, fmt.Errorf("outrigger: %w", err)
		}
		if folder := strings.TrimSpace(config.TLSFolder); folder != "" && address.network == "tcp" {
			if address.tls, err = readTLSFolder(folder); err != nil {
				return nil, fmt.Errorf("outrigger: TLSFolder: %w", err)
			}
		}
		client.connector = startConnector(address, config.Logger)
	}
	return client, nil
}

// Close closes the connection, which cancels this client's jobs at the daemon. Local proofs go on.
func (c *Client) Close() error {
	if c.connector != nil {
		c.connector.close()
	}
	return nil
}

// PoRep proves a seal.
func (c *Client) PoRep(ctx context.Context, request PoRep) (Proof, error) {
	return c.prove(ctx, request.job())
}

// Snap proves a SnapDeals update.
func (c *Client) Snap(ctx context.Context, request Snap) (Proof, error) {
	return c.prove(ctx, request.job())
}

// WindowPoSt proves one partition. It goes ahead of sealing.
func (c *Client) WindowPoSt(ctx context.Context, request WindowPoSt) (Proof, error) {
	return c.prove(ctx, request.job())
}

// WinningPoSt proves a block's sector. It goes ahead of everything.
func (c *Client) WinningPoSt(ctx context.Context, request WinningPoSt) (Proof, error) {
	return c.prove(ctx, request.job())
}

func (c *Client) prove(ctx context.Context, job job) (Proof, error) {
	if c.connector == nil {
		return proveLocally(ctx, c.config.Local, job)
	}
	for sendsLeft := maxSends; ; {
		proof, state, err := c.proveAtDaemon(ctx, job, &sendsLeft)
		switch {
		case err == nil:
			return proof, nil
		case ctx.Err() != nil:
			return Proof{}, ctx.Err()
		case !c.fallback.appliesTo(job.kind, err):
			return Proof{}, err
		}
		// Local proves slowly, so a job that is still waiting for it goes back to the daemon if the daemon
		// restarts.
		var daemonIsBack <-chan struct{}
		if sendsLeft > 0 {
			daemonIsBack = state.reconnected
		}
		if proof, err = c.fallback.prove(ctx, job, err, daemonIsBack); err != errDaemonIsBack {
			return proof, err
		}
	}
}

// proveAtDaemon sends the job, and sends it again if the connection is lost and sendsLeft allows. It also
// returns the last state of the connection that it saw.
func (c *Client) proveAtDaemon(ctx context.Context, job job, sendsLeft *int) (proof Proof, state *connectionState, err error) {
	grace, limit, limitName := c.config.Grace, c.config.ProveTimeout, "the ProveTimeout"
	if job.kind == KindWinningPoSt {
		grace = 0
		if c.config.Fallback && (limit == 0 || limit > winningTimeout) {
			limit, limitName = winningTimeout, "a WinningPoSt's limit"
		}
	}
	if limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
		defer func() {
			if err == context.DeadlineExceeded {
				err = errors.Join(fmt.Errorf("outrigger: no proof within %s of %v: %w", limitName, limit, err), state.err)
			}
		}()
	}
	for {
		if state, err = c.connector.await(ctx, grace); err != nil {
			return Proof{}, state, err
		}
		*sendsLeft--
		if proof, err = c.send(ctx, state, job); *sendsLeft == 0 || !errors.Is(err, ErrUnavailable) {
			return proof, state, err
		}
	}
}

func (c *Client) send(ctx context.Context, state *connectionState, job job) (Proof, error) {
	call := job.call()
	// The daemon would refuse a request of this size, and sending it would delay the other calls.
	if call.Size() > state.maxRequestBytes {
		return Proof{}, fmt.Errorf("%w: the request has %d bytes, and the daemon takes %d (daemon.max_request_size)",
			ErrBadInput, call.Size(), state.maxRequestBytes)
	}
	if job.kind.isSealing() {
		c.connector.sealingCalls.Add(1)
		defer c.connector.sealingCalls.Add(-1)
	}
	answer, err := state.conn.Call(ctx, call, !job.kind.isSealing())
	if err != nil {
		return Proof{}, cmp.Or(ctx.Err(), c.connector.lostError(err))
	}
	if answer.Failure != nil {
		return Proof{}, c.handleFailure(ctx, state, job, answer.Failure)
	}
	if job.kind.isSealing() {
		c.connector.sealingFailedAt.Store(nil)
	}
	proof := Proof{Bytes: answer.Proof.Bytes, JobID: answer.Proof.JobID, Stages: map[string]time.Duration{}}
	for stage, micros := range answer.Proof.Micros {
		proof.Stages[stage] = time.Duration(micros) * time.Microsecond
	}
	return proof, nil
}

// handleFailure updates what the client knows of the daemon, and returns the failure as an error.
func (c *Client) handleFailure(ctx context.Context, state *connectionState, job job, failure *wire.Failure) error {
	switch failure.Cause {
	case wire.CauseBusy:
		c.connector.wakeUp()
	case wire.CauseStopping:
		// Wait until the old daemon has exited, so that the Grace for its restart is counted from then.
		select {
		case <-state.conn.Done():
			return c.connector.lostError(state.conn.Err())
		case <-ctx.Done():
			return ctx.Err()
		}
	case wire.CauseParameters, wire.CauseDevice, wire.CauseMemory:
		if now := time.Now(); job.kind.isSealing() {
			c.connector.sealingFailedAt.Store(&now)
		}
	}
	return errorOf(failure)
}
