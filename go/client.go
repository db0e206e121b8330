package outrigger

import (
	"context"
	"fmt"
	"sync"
)

// Client makes proofs. It is safe for concurrent use.
type Client struct {
	config Config
	// daemons has the one at the Address, and then the standbys. It is empty if there is no Address.
	daemons  []*daemon
	fallback *fallback
	policies map[Kind]policy
	// open ends when the client is closed.
	open       context.Context
	markClosed context.CancelCauseFunc
	pollers    sync.WaitGroup
}

// New checks the configuration and starts to connect. The daemon need not be up.
func New(config Config) (*Client, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("outrigger: %w", err)
	}
	addresses, err := config.addresses()
	if err != nil {
		return nil, fmt.Errorf("outrigger: %w", err)
	}
	switch hasBoth := len(addresses) > 0 && config.Local != nil; {
	case hasBoth && !config.Fallback:
		config.Logger.Warn("Local will never be used, since Fallback is off")
	case hasBoth:
		config.Logger.Info("proofs can fall back to Local", "sealing_at_once", config.MaxFallbacks)
	}
	client := &Client{config: config, fallback: newFallback(config), policies: policies(config)}
	client.open, client.markClosed = context.WithCancelCause(context.Background())
	for _, address := range addresses {
		daemon := newDaemon(address)
		client.daemons = append(client.daemons, daemon)
		poller := newPoller(client.open, daemon, config.Logger)
		client.pollers.Add(1)
		go func() {
			defer client.pollers.Done()
			poller.run(client.open)
		}()
	}
	return client, nil
}

// Close closes the connections, which cancels this client's jobs at the daemons. Local proofs go on.
func (c *Client) Close() error {
	c.markClosed(errClosed)
	c.pollers.Wait()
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

// WindowPoSt proves one partition. It goes ahead of sealing, and outlasts any trouble that may pass unless
// [Config.Patience] is set, so ctx should end when the partition's deadline closes.
func (c *Client) WindowPoSt(ctx context.Context, request WindowPoSt) (Proof, error) {
	return c.prove(ctx, request.job())
}

// WinningPoSt proves a block's sector. It goes ahead of everything. After an epoch of 30 seconds its provers are
// cancelled, and it fails with [context.DeadlineExceeded].
func (c *Client) WinningPoSt(ctx context.Context, request WinningPoSt) (Proof, error) {
	return c.prove(ctx, request.job())
}

func (c *Client) prove(ctx context.Context, job job) (Proof, error) {
	if len(c.daemons) == 0 {
		return proveLocally(ctx, c.config.Local, job)
	}
	return c.newLoop(ctx, job).run(ctx)
}
