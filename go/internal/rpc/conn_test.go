package rpc

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"outrigger/internal/wire"
)

// waitLimit bounds every wait.
const waitLimit = time.Minute

// peer is the daemon's end of a pipe. A pipe has no buffer, so the writer stays within a frame until the test
// has read all of it.
type peer struct {
	t      *testing.T
	socket net.Conn
}

func piped(t *testing.T, timeout time.Duration) (*Conn, peer) {
	ours, theirs := net.Pipe()
	conn := New(ours, timeout)
	t.Cleanup(func() { conn.Close(net.ErrClosed) })
	if err := theirs.SetReadDeadline(time.Now().Add(waitLimit)); err != nil {
		t.Fatal(err)
	}
	return conn, peer{t, theirs}
}

// beginFrame reads a frame's length, and returns the function that reads the rest.
func (p peer) beginFrame() func() []byte {
	var length uint32
	if err := binary.Read(p.socket, binary.BigEndian, &length); err != nil {
		p.t.Fatal(err)
	}
	return func() []byte {
		payload := make([]byte, length)
		if _, err := io.ReadFull(p.socket, payload); err != nil {
			p.t.Fatal(err)
		}
		return payload
	}
}

func (p peer) nextFrame() []byte { return p.beginFrame()() }

func marked(mark byte) wire.Call {
	return wire.Call{Method: wire.MethodProve, Arguments: []byte{mark}}
}

func markOf(payload []byte) byte { return payload[len(payload)-1] }

func TestAQueryOvertakesAllButTheFrameUnderWay(t *testing.T) {
	conn, daemon := piped(t, waitLimit)
	conn.start(t.Context(), marked('a'), false)
	finishFirst := daemon.beginFrame()
	for _, mark := range []byte("bcQ") {
		conn.start(t.Context(), marked(mark), mark == 'Q')
	}
	order := []byte{markOf(finishFirst())}
	for range 3 {
		order = append(order, markOf(daemon.nextFrame()))
	}
	if string(order) != "aQbc" {
		t.Errorf("the order is %s", order)
	}
}

func TestACallerLeavesMidFrameAndTheDaemonIsToldAfterIt(t *testing.T) {
	conn, daemon := piped(t, waitLimit)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Second)
	defer cancel()
	wait := conn.start(ctx, marked('a'), false)
	finish := daemon.beginFrame()
	conn.start(t.Context(), marked('b'), false)
	cancel()
	if _, err := wait(); err != context.Canceled {
		t.Fatal(err)
	}
	if call := finish(); call[1] >= 200 || markOf(call) != 'a' {
		t.Errorf("%x is not the call with under 200 seconds left", call)
	}
	if got := daemon.nextFrame(); string(got) != string(wire.Cancel(1)[4:]) {
		t.Errorf("%x is not its cancellation", got)
	}
}

func TestACallThatIsGivenUpWhileItWaitsIsNeverSent(t *testing.T) {
	conn, daemon := piped(t, waitLimit)
	conn.start(t.Context(), marked('a'), false)
	finishFirst := daemon.beginFrame()
	ctx, cancel := context.WithCancel(t.Context())
	wait := conn.start(ctx, marked('b'), false)
	conn.start(t.Context(), marked('c'), false)
	cancel()
	if _, err := wait(); err != context.Canceled {
		t.Fatal(err)
	}
	if order := []byte{markOf(finishFirst()), markOf(daemon.nextFrame())}; string(order) != "ac" {
		t.Errorf("the order is %s", order)
	}
}

func TestADaemonThatTakesNoBytesOrLeavesAQueryUnansweredIsLost(t *testing.T) {
	for _, isReading := range []bool{false, true} {
		conn, daemon := piped(t, 50*time.Millisecond)
		ask := conn.Call
		if isReading {
			go io.Copy(io.Discard, daemon.socket)
			ask = conn.Query
		}
		ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
		defer cancel()
		if _, err := ask(ctx, marked('a')); !errors.Is(err, os.ErrDeadlineExceeded) || conn.Err() == nil {
			t.Fatal(err)
		}
	}
}
