package rpc

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"outrigger/internal/wire"
)

// statusAnswer answers a connection's first call, with "{}".
const statusAnswer = "\x00\x00\x00\x06\x01\x00\x01\x02{}"

// largeCall does not fit a socket's buffers.
var largeCall = wire.Call{Method: wire.MethodStatus, Arguments: make([]byte, 32<<20)}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onEachNetwork runs a test with a connection and the daemon's end of it.
func onEachNetwork(t *testing.T, test func(t *testing.T, conn *Conn, daemon net.Conn)) {
	// The name of a test's own folder can be too long for a socket.
	folder, err := os.MkdirTemp("", "outrigger")
	check(t, err)
	defer os.RemoveAll(folder)
	for network, address := range map[string]string{"unix": filepath.Join(folder, "socket"), "tcp": "127.0.0.1:0"} {
		t.Run(network, func(t *testing.T) {
			listener, err := net.Listen(network, address)
			check(t, err)
			defer listener.Close()
			ours, err := net.Dial(network, listener.Addr().String())
			check(t, err)
			defer ours.Close()
			theirs, err := listener.Accept()
			check(t, err)
			defer theirs.Close()
			test(t, New(ours), theirs)
		})
	}
}

func wantAnswer(t *testing.T) func(wire.Answer, error) {
	return func(answer wire.Answer, err error) {
		t.Helper()
		if err != nil || string(answer.Status) != "{}" {
			t.Fatalf("got %+v, %v", answer, err)
		}
	}
}

func TestAnAnswerIsReadThoughTheDaemonHasExitedAndTheWriteFails(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, conn *Conn, daemon net.Conn) {
		_, err := io.WriteString(daemon, statusAnswer)
		check(t, errors.Join(err, daemon.Close()))
		wantAnswer(t)(conn.Call(t.Context(), largeCall, nil))
	})
}

// heldStream reads nothing until it is released, as if the process had been paused.
type heldStream struct {
	net.Conn
	released chan struct{}
}

func (s heldStream) Read(into []byte) (int, error) {
	<-s.released
	return s.Conn.Read(into)
}

// releasingSocket releases a heldStream once the call has been given up.
type releasingSocket struct {
	socket
	released chan struct{}
}

func (s releasingSocket) CloseRead() error {
	defer close(s.released)
	return s.socket.CloseRead()
}

func TestAnAnswerIsReadThoughTheCallIsGivenUpBeforeItLooks(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, conn *Conn, daemon net.Conn) {
		// Once a byte of this write has been read, the answer behind it has arrived.
		_, err := io.WriteString(daemon, "."+statusAnswer)
		check(t, err)
		_, err = conn.stream.Read(make([]byte, 1))
		check(t, err)

		released := make(chan struct{})
		conn.stream, conn.socket = heldStream{conn.stream, released}, releasingSocket{conn.socket, released}
		ctx, giveUp := context.WithCancel(t.Context())
		wantAnswer(t)(conn.Call(ctx, wire.Status(), giveUp))
	})
}

func TestARefusalEndsACallWhoseRequestIsUnread(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, conn *Conn, daemon net.Conn) {
		_, err := io.WriteString(daemon, statusAnswer)
		check(t, err)
		wantAnswer(t)(conn.Call(t.Context(), largeCall, func() { t.Error("the request counts as sent") }))
	})
}

func TestACallThatIsGivenUpMidRequestReturnsTheCause(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, conn *Conn, daemon net.Conn) {
		cause := errors.New("the caller has left")
		ctx, giveUp := context.WithCancelCause(t.Context())
		go func() {
			daemon.Read(make([]byte, 1))
			giveUp(cause)
		}()
		if _, err := conn.Call(ctx, largeCall, nil); err != cause {
			t.Fatal(err)
		}
	})
}

func TestAnAnswerToAnotherCallIsAnError(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, conn *Conn, daemon net.Conn) {
		_, err := io.WriteString(daemon, statusAnswer+statusAnswer)
		check(t, err)
		for _, call := range []wire.Call{wire.Hello(wire.Version{}), wire.Status()} {
			if _, err := conn.Call(t.Context(), call, nil); err == nil || !strings.Contains(err.Error(), "as if it were") {
				t.Fatal(err)
			}
		}
	})
}
