package outrigger

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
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
	// daemons is empty if there is no Address.
	daemons  []*connector
	fallback *fallback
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
		client.daemons = []*connector{startConnector(address, config.Logger)}
	}
	return client, nil
}

// Close closes the connection, which cancels this client's jobs at the daemon. Local proofs go on.
func (c *Client) Close() error {
	for _, daemon := range c.daemons {
		daemon.close()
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
	if len(c.daemons) == 0 {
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
		if state, err = c.daemons[0].await(ctx, grace); err != nil {
			return Proof{}, state, err
		}
		proof, err = c.daemons[0].send(ctx, state, job.kind, job.call())
		if errors.Is(err, errStopping) {
			// Wait until the old daemon has exited, so that the Grace for its restart is counted from then.
			select {
			case <-state.conn.Done():
				err = c.daemons[0].lostError(state.conn.Err())
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		if !errors.Is(err, errNotSent) {
			*sendsLeft--
		}
		if *sendsLeft == 0 || !errors.Is(err, ErrUnavailable) {
			return proof, state, err
		}
	}
}
