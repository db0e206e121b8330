package outrigger

import (
	"context"
	"fmt"
)

// Client makes proofs. It is safe for concurrent use.
type Client struct {
	config Config
	// daemons has the one at the Address, and then the standbys. It is empty if there is no Address.
	daemons  []*connector
	fallback *fallback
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
	client := &Client{config: config, fallback: newFallback(config)}
	for _, address := range addresses {
		client.daemons = append(client.daemons, startConnector(address, config.Logger))
	}
	return client, nil
}

// Close closes the connections, which cancels this client's jobs at the daemons. Local proofs go on.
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
	if c.config.PersistentPoSts && !job.kind.isSealing() {
		return c.provePersistently(ctx, job)
	}
	return c.newRoute(job).prove(ctx)
}
