package cuzk

type Client struct {
	addr, sharedMax any
}

func (c *Client) Prove(ctx, req any) (any, error) {
	panic("made up")
}
