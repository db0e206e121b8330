package outrigger

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"
	"strings"

	"outrigger/internal/rpc"
)

// address is where a daemon listens, in the terms of [net.Dial].
type address struct {
	network, target string
	// Nil for a plain connection.
	tls *tls.Config
}

// parseAddress takes every form that the daemon's --listen does.
func parseAddress(text string) (address, error) {
	const maxPathBytes = 107
	path, isUnix := cutScheme(text, "unix://", "unix:")
	isBarePath := strings.IndexAny(text, "/.") == 0 ||
		!strings.Contains(text, ":") && (strings.Contains(text, "/") || strings.HasSuffix(text, ".sock"))
	if isUnix || isBarePath {
		if path == "" || len(path) > maxPathBytes {
			return address{}, fmt.Errorf("a socket's path must have 1 to %d bytes, and %q has %d", maxPathBytes, path, len(path))
		}
		return address{network: "unix", target: path}, nil
	}
	// The last is gRPC's, which an address copied from Curio's [Cuzk] may have.
	endpoint, _ := cutScheme(text, "tcp://", "http://", "dns:///")
	host, port, err := net.SplitHostPort(endpoint)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || host == "" || strings.Contains(host, "/") {
		return address{}, fmt.Errorf("%q is neither unix://PATH nor HOST:PORT", text)
	}
	return address{network: "tcp", target: endpoint}, nil
}

func cutScheme(text string, schemes ...string) (string, bool) {
	for _, scheme := range schemes {
		if len(text) >= len(scheme) && strings.EqualFold(text[:len(scheme)], scheme) {
			return text[len(scheme):], true
		}
	}
	return text, false
}

func (a address) isRemote() bool { return a.network == "tcp" }

func (a address) dial(ctx context.Context) (net.Conn, error) {
	if a.tls != nil {
		return (&tls.Dialer{Config: a.tls}).DialContext(ctx, a.network, a.target)
	}
	return rpc.Dial(ctx, a.network, a.target)
}

func (a address) String() string {
	if a.network == "unix" {
		return "unix://" + a.target
	}
	return a.target
}
