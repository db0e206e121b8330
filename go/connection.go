package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"outrigger/internal/rpc"
	"outrigger/internal/wire"
)

// connection is one on which the daemon has answered hello.
type connection struct {
	*rpc.Conn
	software string
	protocol uint64
}

// connect fails with ErrUnavailable or ErrVersion. It keeps only the text of a socket's error, so that errors.Is
// cannot mistake a socket's timeout for the caller's own deadline.
func connect(ctx context.Context, address address) (*connection, error) {
	stream, err := address.dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: no daemon answers at %s: %v", ErrUnavailable, address, cmp.Or(context.Cause(ctx), err))
	}
	conn := rpc.New(stream)
	answer, err := conn.Call(ctx, wire.Hello(wire.Version{Protocol: wire.Protocol, Software: "outrigger-go"}), nil)
	if err == nil && answer.Failure != nil {
		err = errorOf(answer.Failure)
	}
	switch version := answer.Version; {
	case errors.Is(err, wire.ErrWantsTLS):
		err = fmt.Errorf("%w: the daemon at %s wants TLS, and TLSFolder is not set", ErrUnavailable, address)
	case err != nil:
		err = fmt.Errorf("%w: what listens at %s is stuck or full, refuses this caller, or is not Outrigger (cuzk, perhaps): %v",
			ErrUnavailable, address, err)
	case version.Protocol < wire.Protocol:
		err = fmt.Errorf("%w: the daemon at %s (%q) has protocol %d, and this client needs %d: upgrade the daemon",
			ErrVersion, address, version.Software, version.Protocol, wire.Protocol)
	default:
		return &connection{conn, version.Software, version.Protocol}, nil
	}
	conn.Close()
	return nil, err
}
