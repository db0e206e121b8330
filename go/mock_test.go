package outrigger

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"outrigger/internal/wire"
)

// mock plays a daemon that is ready for every kind at 2 KiB, for tests that must decide the order of events. Its proof
// is its own address. The test answers each request, which it gets from next.
type mock struct {
	t        *testing.T
	path     string
	requests chan mockRequest
	polls    atomic.Int32
	room     atomic.Pointer[map[Kind]int]
	// isSilent leaves polls unanswered, and hangsUpOnPolls closes their connections.
	isSilent, hangsUpOnPolls atomic.Bool
	isUnready                atomic.Bool
	// exit closes the listener and every connection.
	exit func()
}

// mockRequest is one whose arguments have not been read.
type mockRequest struct {
	mock   *mock
	socket net.Conn
	id     uint64
	method wire.Method
	unread int
}

const mockMaxJobs = 8

func absentMock(t *testing.T) *mock {
	folder, err := os.MkdirTemp("", "outrigger")
	check(t, err)
	m := &mock{t: t, path: filepath.Join(folder, "socket"), requests: make(chan mockRequest, 100), exit: func() {}}
	m.room.Store(new(map[Kind]int))
	t.Cleanup(func() { m.exit(); os.RemoveAll(folder) })
	return m
}

func runningMock(t *testing.T) *mock {
	m := absentMock(t)
	m.start()
	return m
}

func (m *mock) start() {
	listener, err := net.Listen("unix", m.path)
	check(m.t, err)
	startedAt := time.Now()
	running, stop := context.WithCancel(context.Background())
	var open sync.WaitGroup
	m.exit = func() {
		listener.Close()
		stop()
		open.Wait()
	}
	open.Add(1)
	go func() {
		defer open.Done()
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			open.Add(1)
			context.AfterFunc(running, func() { socket.Close(); open.Done() })
			go m.serve(socket, startedAt)
		}
	}()
}

func (m *mock) serve(socket net.Conn, startedAt time.Time) {
	// The header of a call fits in headerBytes.
	const headerBytes, traceBytes = 48, 18
	for {
		var length uint32
		if binary.Read(socket, binary.BigEndian, &length) != nil {
			return
		}
		start := make([]byte, min(length, headerBytes))
		if _, err := io.ReadFull(socket, start); err != nil {
			return
		}
		header := bytes.NewBuffer(start[1:])
		takeUint(header)
		takeUint(header)
		header.Next(traceBytes)
		call := mockRequest{m, socket, takeUint(header), wire.Method(takeUint(header)), int(length) - len(start)}
		switch {
		case call.method == wire.MethodHello:
			call.answer(appendText([]byte{wire.Protocol}, []byte("mock")))
		case call.method != wire.MethodStatus:
			m.requests <- call
			return
		case m.hangsUpOnPolls.Load():
			socket.Close()
		case !m.isSilent.Load():
			call.answer(appendText(nil, m.status(startedAt)))
		}
		if call.method == wire.MethodStatus {
			m.polls.Add(1)
		}
	}
}

func (m *mock) status(startedAt time.Time) []byte {
	status := Status{
		UptimeSeconds: time.Since(startedAt).Seconds(), MaxJobs: mockMaxJobs, Room: *m.room.Load(),
		Devices: []Device{{Kinds: kinds[:]}}, Readiness: map[string]Readiness{},
	}
	for _, kind := range kinds {
		status.Readiness[string(kind)+"-2k"] = Readiness{Ready: !m.isUnready.Load()}
	}
	text, _ := json.Marshal(status)
	return text
}

func (m *mock) next() (request mockRequest) {
	m.t.Helper()
	check(m.t, withinLimit("a request comes", func() error { request = <-m.requests; return nil }))
	return request
}

// nextAfterPolls spares a request that is sent again its wait for the client's next poll.
func (m *mock) nextAfterPolls(client *Client) mockRequest {
	m.t.Helper()
	eventually(m.t, "it is sent again", func() bool { status(m.t, client); return len(m.requests) > 0 })
	return m.next()
}

// awaitPolls returns once so many more polls have come.
func (m *mock) awaitPolls(count int32) {
	m.t.Helper()
	total := m.polls.Load() + count
	eventually(m.t, "it is polled", func() bool { return m.polls.Load() >= total })
}

func (m *mock) wantProof(proof Proof, err error) {
	m.t.Helper()
	if err != nil || string(proof.Bytes) != m.path {
		m.t.Fatalf("got %+v, %v, not the proof of %s", proof, err, m.path)
	}
}

// answer reads the rest of the call first.
func (r mockRequest) answer(value []byte) {
	io.CopyN(io.Discard, r.socket, int64(r.unread))
	payload := append(append(appendUint(nil, r.id), 0, byte(r.method)), value...)
	r.socket.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...))
}

func (r mockRequest) prove() {
	r.answer(append(appendText(appendText([]byte{0}, []byte("job")), []byte(r.mock.path)), 0))
}

func (r mockRequest) refuse(cause wire.Cause) {
	r.answer(appendText([]byte{1, byte(cause)}, []byte("as the test says")))
}

func (r mockRequest) awaitHangUp() {
	r.mock.t.Helper()
	check(r.mock.t, withinLimit("the caller hangs up", func() error { io.Copy(io.Discard, r.socket); return nil }))
}

// eachKind has a call of each kind, whose request is too large for a socket's buffers.
func eachKind(client *Client) map[Kind]func(context.Context) func() (Proof, error) {
	large := [][]byte{make([]byte, 1<<20)}
	return map[Kind]func(context.Context) func() (Proof, error){
		KindPoRep: func(ctx context.Context) func() (Proof, error) {
			return startCall(ctx, client.PoRep, PoRep{Phase1Out: large[0]})
		},
		KindSnap: func(ctx context.Context) func() (Proof, error) {
			return startCall(ctx, client.Snap, Snap{VanillaProofs: large})
		},
		KindWindowPoSt: func(ctx context.Context) func() (Proof, error) {
			return startCall(ctx, client.WindowPoSt, WindowPoSt{VanillaProofs: large})
		},
		KindWinningPoSt: func(ctx context.Context) func() (Proof, error) {
			return startCall(ctx, client.WinningPoSt, WinningPoSt{VanillaProofs: large})
		},
	}
}
