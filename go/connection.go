package outrigger

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"outrigger/internal/rpc"
	"outrigger/internal/wire"
)

const connectTimeout = 5 * time.Second

// connection is one on which the daemon has answered hello.
type connection struct {
	*rpc.Conn
	daemon wire.Version
}

// connect gives up after connectTimeout. The connection ends once the daemon has been silent for maxSilence, as
// [rpc.New] defines it.
func connect(ctx context.Context, address address, maxSilence time.Duration) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := address.dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: no daemon answers at %s: %v", ErrUnavailable, address, err)
	}
	conn := rpc.New(socket, maxSilence)
	answer, err := conn.Query(ctx, wire.Hello(wire.Version{Protocol: wire.Protocol, Software: "outrigger-go"}))
	switch daemon := answer.Version; {
	case err != nil:
		err = fmt.Errorf("%w: what listens at %s is stuck or full, refuses this user, wants TLS, or is not Outrigger (cuzk, perhaps): %v",
			ErrUnavailable, address, err)
	case daemon.Protocol < wire.Protocol:
		err = fmt.Errorf("%w: the daemon at %s (%q) has protocol %d, and this client needs %d: upgrade the daemon",
			ErrVersion, address, daemon.Software, daemon.Protocol, wire.Protocol)
	default:
		return &connection{conn, daemon}, nil
	}
	conn.Close(err)
	return nil, err
}

func queryStatus(ctx context.Context, conn *connection) (Status, error) {
	answer, err := conn.Query(ctx, wire.Status())
	if err != nil {
		return Status{}, err
	}
	status := Status{Software: conn.daemon.Software}
	if err := json.Unmarshal(answer.Status, &status); err != nil {
		err = fmt.Errorf("its status is malformed: %w", err)
		conn.Close(err)
		return Status{}, err
	}
	return status, nil
}
