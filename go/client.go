package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"outrigger/internal/wire"
)

// maxSends is how often a request goes to the daemon. It may be what kills it.
const maxSends = 2

// Client makes proofs. It is safe for concurrent use.
type Client struct {
	config Config
	// link is nil if there is no Address.
	link     *link
	fallback *fallback
}

// New checks the configuration and starts to connect. The daemon need not be up.
func New(config Config) (*Client, error) {
	config, err := config.settled()
	if err != nil {
		return nil, fmt.Errorf("outrigger: %w", err)
	}
	client := &Client{config: config, fallback: newFallback(config)}
	if config.Address != "" {
		address, err := parseAddress(config.Address)
		if err != nil {
			return nil, fmt.Errorf("outrigger: %w", err)
		}
		client.link = startLink(address, config.Logger)
	}
	return client, nil
}

// Close hangs up, which cancels this client's jobs at the daemon. Local proofs go on.
func (c *Client) Close() error {
	if c.link != nil {
		c.link.close()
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
	if c.link == nil {
		return proveLocally(ctx, c.config.Local, job)
	}
	for sendsLeft := maxSends; ; {
		proof, err := c.proveAtDaemon(ctx, job, &sendsLeft)
		switch {
		case err == nil:
			return proof, nil
		case ctx.Err() != nil:
			return Proof{}, ctx.Err()
		case !c.fallback.covers(job.kind, err):
			return Proof{}, err
		}
		// The queue for Local is slow, so a job in it returns to a daemon that does.
		var daemonIsBack <-chan struct{}
		if sendsLeft > 0 && errors.Is(err, ErrUnavailable) {
			daemonIsBack = c.link.current().back
		}
		if proof, err = c.fallback.prove(ctx, job, err, daemonIsBack); err != errDaemonIsBack {
			return proof, err
		}
	}
}

func (c *Client) proveAtDaemon(ctx context.Context, job job, sendsLeft *int) (proof Proof, err error) {
	grace := c.config.Grace
	if job.kind == KindWinningPoSt {
		grace = 0
	}
	if limit := c.config.ProveTimeout; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
		defer func() {
			if err == context.DeadlineExceeded {
				err = fmt.Errorf("outrigger: no proof within the ProveTimeout of %v: %w", limit, err)
			}
		}()
	}
	for {
		state, err := c.link.await(ctx, grace)
		if err != nil {
			return Proof{}, err
		}
		*sendsLeft--
		if proof, err = c.send(ctx, state, job); *sendsLeft == 0 || !errors.Is(err, ErrUnavailable) {
			return proof, err
		}
	}
}

func (c *Client) send(ctx context.Context, state *linkState, job job) (Proof, error) {
	call := job.call()
	// The daemon could only hang up, on every other call too.
	if call.Size() > state.maxRequestBytes {
		return Proof{}, fmt.Errorf("%w: the request has %d bytes, and the daemon takes %d (daemon.max_request_size)",
			ErrBadInput, call.Size(), state.maxRequestBytes)
	}
	if job.kind.isSealing() {
		c.link.sealingCalls.Add(1)
		defer c.link.sealingCalls.Add(-1)
	}
	answer, err := state.conn.Call(ctx, call, !job.kind.isSealing())
	if err != nil {
		return Proof{}, cmp.Or(ctx.Err(), c.link.lost(err))
	}
	if answer.Failure != nil {
		if answer.Failure.Cause == wire.CauseBusy {
			c.link.hurry()
		}
		return Proof{}, errorOf(answer.Failure)
	}
	proof := Proof{Bytes: answer.Proof.Bytes, JobID: answer.Proof.JobID, Stages: map[string]time.Duration{}}
	for stage, micros := range answer.Proof.Micros {
		proof.Stages[stage] = time.Duration(micros) * time.Microsecond
	}
	return proof, nil
}
