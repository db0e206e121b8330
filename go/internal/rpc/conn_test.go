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

// A pipe has no buffer, so the writer stays within a frame until the test reads it.
func piped(t *testing.T, timeout time.Duration) (*Conn, func() []byte) {
	ours, theirs := net.Pipe()
	conn := New(ours, timeout)
	t.Cleanup(func() { conn.Close(net.ErrClosed) })
	return conn, func() []byte {
		if err := theirs.SetReadDeadline(time.Now().Add(waitLimit)); err != nil {
			t.Fatal(err)
		}
		var length uint32
		if err := binary.Read(theirs, binary.BigEndian, &length); err != nil {
			t.Fatal(err)
		}
		payload := make([]byte, length)
		if _, err := io.ReadFull(theirs, payload); err != nil {
			t.Fatal(err)
		}
		return payload
	}
}

func marked(mark byte) wire.Call {
	return wire.Call{Method: wire.MethodProve, Arguments: []byte{mark}}
}

func TestAnUrgentCallOvertakesAllButTheFrameUnderWay(t *testing.T) {
	conn, next := piped(t, time.Minute)
	for _, mark := range []byte("sssU") {
		go conn.Call(t.Context(), marked(mark), mark == 'U')
		time.Sleep(100 * time.Millisecond)
	}
	var order []byte
	for range 4 {
		payload := next()
		order = append(order, payload[len(payload)-1])
	}
	if string(order) != "sUss" {
		t.Errorf("the order is %s", order)
	}
}

func TestACallerLeavesMidFrameAndTheDaemonIsToldAfterIt(t *testing.T) {
	conn, next := piped(t, time.Minute)
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if _, err := conn.Call(ctx, marked('s'), false); err != context.DeadlineExceeded {
		t.Fatal(err)
	}
	if call := next(); call[1] != 0 || call[len(call)-1] != 's' {
		t.Errorf("%x is not the call with under a second left", call)
	}
	if got := next(); string(got) != string(wire.Cancel(1)[4:]) {
		t.Errorf("%x is not its cancellation", got)
	}
}

func TestADaemonThatTakesNoBytesIsLost(t *testing.T) {
	conn, _ := piped(t, 50*time.Millisecond)
	ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
	defer cancel()
	if _, err := conn.Call(ctx, marked('s'), false); !errors.Is(err, os.ErrDeadlineExceeded) || conn.Err() == nil {
		t.Fatal(err)
	}
}
