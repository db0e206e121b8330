package simulation

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"outrigger"
	"outrigger/internal/rpc"
	"outrigger/internal/wire"
)

// proofTime is a WindowPoSt's on a small rig. It is over claims.Patience, so that no proof slips through a hand-back.
const proofTime = 50 * time.Second

// symptoms are all that a client can see of a fault. The zero value is a healthy daemon.
type symptoms struct {
	// isDown ends every connection. isUnreachable only refuses new ones.
	isDown, isUnreachable bool
	// isFrozen answers nothing. isStalled answers only the poll.
	isFrozen, isStalled bool
	isUnready, isFull   bool
	// leavesUnread is how long a request waits before it is read.
	leavesUnread time.Duration
	// failure, if set, ends each job after failsAfter. crashes does so by taking the daemon down for a moment.
	failure    *wire.Cause
	crashes    bool
	failsAfter time.Duration
}

// daemon speaks the native protocol over pipes, and makes one proof at a time.
type daemon struct {
	address  string
	card     chan struct{}
	requests atomic.Int32

	mu       sync.Mutex
	symptoms symptoms
	// changed is closed when the symptoms change.
	changed   chan struct{}
	startedAt time.Time
	// crashedUntil is when the daemon is back from a job that crashed it.
	crashedUntil time.Time
	sockets      map[net.Conn]bool
}

var (
	daemons     sync.Map
	daemonCount atomic.Int32
)

func init() {
	rpc.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		d, _ := daemons.Load(address)
		return d.(*daemon).accept()
	}
}

func newDaemon() *daemon {
	d := &daemon{
		address: fmt.Sprintf("/daemon-%d", daemonCount.Add(1)), card: make(chan struct{}, 1),
		changed: make(chan struct{}), startedAt: time.Now(), sockets: map[net.Conn]bool{},
	}
	daemons.Store(d.address, d)
	return d
}

func (d *daemon) show(next symptoms) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if next.isDown || d.symptoms.isDown {
		d.restart(0)
	}
	close(d.changed)
	d.symptoms, d.changed = next, make(chan struct{})
}

// restart needs the lock.
func (d *daemon) restart(downtime time.Duration) {
	for socket := range d.sockets {
		socket.Close()
	}
	clear(d.sockets)
	d.crashedUntil = time.Now().Add(downtime)
	d.startedAt = d.crashedUntil
}

func (d *daemon) now() (symptoms, <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.symptoms, d.changed
}

// pipe is the client's end.
type pipe struct{ net.Conn }

func (p pipe) CloseRead() error { return p.SetReadDeadline(time.Now()) }

// socket is the daemon's end. hungUp is closed once either end is.
type socket struct {
	net.Conn
	hungUp chan struct{}
	hangUp func()
}

func (s *socket) Close() error {
	s.hangUp()
	return s.Conn.Close()
}

func (d *daemon) accept() (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.symptoms.isDown || d.symptoms.isUnreachable || time.Now().Before(d.crashedUntil) {
		return nil, errors.New("connection refused")
	}
	near, far := net.Pipe()
	hungUp := make(chan struct{})
	hangUp := sync.OnceFunc(func() { close(hungUp) })
	own := &socket{far, hungUp, hangUp}
	d.sockets[own] = true
	go d.serve(own)
	return pipe{&socket{near, hungUp, hangUp}}, nil
}

func (d *daemon) serve(s *socket) {
	defer s.Close()
	// A call's header has a tag, two numbers, a trace, and then its ID and its method.
	const headerBytes, traceBytes = 48, 18
	for {
		var prefix [4]byte
		if _, err := io.ReadFull(s, prefix[:]); err != nil {
			return
		}
		length := int(binary.BigEndian.Uint32(prefix[:]))
		start := make([]byte, min(length, headerBytes))
		if _, err := io.ReadFull(s, start); err != nil || !d.waitWhile(s, func(is symptoms) bool { return is.isFrozen }) {
			return
		}
		header := bytes.NewBuffer(start[1:])
		takeUint(header)
		takeUint(header)
		header.Next(traceBytes)
		id, method := takeUint(header), wire.Method(takeUint(header))
		var value []byte
		switch method {
		case wire.MethodHello:
			value = appendText([]byte{wire.Protocol}, []byte("simulated"))
		case wire.MethodStatus:
			value = appendText(nil, d.status())
		default:
			d.requests.Add(1)
			is, _ := d.now()
			if !s.sleep(is.leavesUnread) {
				return
			}
			io.CopyN(io.Discard, s, int64(length-len(start)))
			if value = d.prove(s, method == wire.MethodProvePersistently); value == nil {
				return
			}
		}
		payload := append(append(appendUint(nil, id), 0, byte(method)), value...)
		s.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...))
	}
}

func (d *daemon) status() []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	room := 128
	if d.symptoms.isFull {
		room = 0
	}
	text, _ := json.Marshal(map[string]any{
		"uptime_seconds": time.Since(d.startedAt).Seconds(), "max_jobs": 128, "room": map[string]int{"wpost": room},
		"devices":   []map[string]any{{"kinds": []outrigger.Kind{outrigger.KindWindowPoSt}}},
		"readiness": map[string]outrigger.Readiness{"wpost-2k": {Ready: !d.symptoms.isUnready}},
	})
	return text
}

// prove returns the answer's value, or nil if the connection has ended. A persistent job outlasts its failures.
func (d *daemon) prove(s *socket, isPersistent bool) []byte {
	for {
		is, _ := d.now()
		switch {
		case is.isFull:
			return refusal(wire.CauseBusy)
		case is.failure == nil && !is.crashes:
			if !d.useCard(s) {
				return nil
			}
			if is, _ = d.now(); is.failure == nil && !is.crashes {
				return append(appendText(appendText([]byte{0}, []byte("job")), []byte("proof")), 0)
			}
		case !s.sleep(is.failsAfter):
			return nil
		case is.crashes:
			d.mu.Lock()
			defer d.mu.Unlock()
			d.restart(3 * time.Second)
			return nil
		case !isPersistent:
			return refusal(*is.failure)
		case !s.sleep(5 * time.Second):
			return nil
		}
	}
}

func (d *daemon) useCard(s *socket) bool {
	select {
	case d.card <- struct{}{}:
		defer func() { <-d.card }()
	case <-s.hungUp:
		return false
	}
	return s.sleep(proofTime) && d.waitWhile(s, func(is symptoms) bool { return is.isFrozen || is.isStalled })
}

// waitWhile and sleep return false if the connection ends first.
func (d *daemon) waitWhile(s *socket, holds func(symptoms) bool) bool {
	for is, changed := d.now(); holds(is); is, changed = d.now() {
		select {
		case <-changed:
		case <-s.hungUp:
			return false
		}
	}
	return true
}

func (s *socket) sleep(length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-s.hungUp:
		return false
	}
}

func refusal(cause wire.Cause) []byte { return appendText([]byte{1, byte(cause)}, []byte("simulated")) }

// A number below 251 is one byte. 251, 252 and 253 announce one of 2, 4 and 8 bytes.
func takeUint(from *bytes.Buffer) uint64 {
	first, _ := from.ReadByte()
	if first < 251 {
		return uint64(first)
	}
	var littleEndian [8]byte
	copy(littleEndian[:], from.Next(2<<(first-251)))
	return binary.LittleEndian.Uint64(littleEndian[:])
}

func appendUint(to []byte, value uint64) []byte {
	return binary.LittleEndian.AppendUint64(append(to, 253), value)
}

func appendText(to, text []byte) []byte { return append(appendUint(to, uint64(len(text))), text...) }
