// Package rpc carries many calls at once over one connection to a daemon.
package rpc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"outrigger/internal/wire"
)

// The write deadline applies to each chunk of this size and not to a whole frame, so that a slow network is
// not mistaken for a dead one.
const writeChunkBytes = 256 << 10

// Conn is a connection. Its first error ends it, and all its calls.
type Conn struct {
	socket  net.Conn
	timeout time.Duration
	// The writer takes from urgent first, so a PoSt waits for one sealing request at most.
	urgent, bulk chan func() net.Buffers
	alive        context.Context
	end          context.CancelCauseFunc

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]chan wire.Answer
}

// New takes over the socket. The connection ends if the daemon accepts no bytes for as long as timeout, or
// leaves a Query unanswered for that long.
func New(socket net.Conn, timeout time.Duration) *Conn {
	c := &Conn{
		socket:  socket,
		timeout: timeout,
		urgent:  make(chan func() net.Buffers),
		bulk:    make(chan func() net.Buffers),
		pending: map[uint64]chan wire.Answer{},
	}
	c.alive, c.end = context.WithCancelCause(context.Background())
	go func() { c.Close(c.read()) }()
	go func() { c.Close(c.write()) }()
	return c
}

// Close ends the connection for the given reason, unless it has ended already.
func (c *Conn) Close(reason error) {
	c.end(reason)
	_ = c.socket.Close()
}

// Done is closed once the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.alive.Done() }

// Err is why the connection ended, or nil.
func (c *Conn) Err() error { return context.Cause(c.alive) }

// Call waits for an answer until ctx ends, and then tells the daemon to cancel the call. Its error is that of
// ctx or of the connection.
func (c *Conn) Call(ctx context.Context, call wire.Call, isUrgent bool) (wire.Answer, error) {
	queue := c.bulk
	if isUrgent {
		queue = c.urgent
	}
	return c.exchange(ctx, call, queue, wire.MaxTimeLeft)
}

// Query is an urgent Call of a method that a live daemon answers at once.
func (c *Conn) Query(ctx context.Context, call wire.Call) (wire.Answer, error) {
	return c.exchange(ctx, call, c.urgent, c.timeout)
}

func (c *Conn) exchange(ctx context.Context, call wire.Call, queue chan<- func() net.Buffers, timeout time.Duration) (wire.Answer, error) {
	id, reply := c.register()
	defer c.unregister(id)
	method := call.Method
	err := c.send(ctx, queue, func() net.Buffers {
		timeLeft := wire.MaxTimeLeft
		if deadline, isSet := ctx.Deadline(); isSet {
			timeLeft = time.Until(deadline)
		}
		return net.Buffers{call.Header(id, timeLeft), call.Arguments}
	})
	if err != nil {
		return wire.Answer{}, err
	}

	var answer wire.Answer
	select {
	case answer = <-reply:
	case <-ctx.Done():
		// The writer may still be sending this call's frame, and the caller must not wait for that.
		go func() { _ = c.send(c.alive, c.urgent, func() net.Buffers { return net.Buffers{wire.Cancel(id)} }) }()
		return answer, ctx.Err()
	case <-time.After(timeout):
		c.Close(fmt.Errorf("it gave no answer for %v", timeout))
		return answer, c.Err()
	case <-c.Done():
		// A daemon that stops hangs up right after its last answer.
		if len(reply) == 0 {
			return answer, c.Err()
		}
		answer = <-reply
	}
	if answer.Failure == nil && answer.Method != method {
		c.Close(fmt.Errorf("it answered method %d as if it were %d", method, answer.Method))
		return wire.Answer{}, c.Err()
	}
	return answer, nil
}

// send queues a frame for the writer. The frame is built only when its turn comes, so that the time left that
// it states is accurate.
func (c *Conn) send(ctx context.Context, queue chan<- func() net.Buffers, frame func() net.Buffers) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case queue <- frame:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.Done():
		return c.Err()
	}
}

func (c *Conn) register() (uint64, chan wire.Answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	c.pending[c.lastID] = make(chan wire.Answer, 1)
	return c.lastID, c.pending[c.lastID]
}

func (c *Conn) unregister(id uint64) chan wire.Answer {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.pending, id)
	return c.pending[id]
}

func (c *Conn) read() error {
	for from := bufio.NewReader(c.socket); ; {
		answer, err := wire.ReadAnswer(from)
		if errors.Is(err, io.EOF) {
			return errors.New("it hung up")
		} else if err != nil {
			return err
		}
		// An answer may arrive after its call was cancelled, and then nobody waits for it.
		if reply := c.unregister(answer.ID); reply != nil {
			reply <- answer
		}
	}
}

func (c *Conn) write() error {
	for {
		var frame func() net.Buffers
		select {
		case frame = <-c.urgent:
		default:
			select {
			case frame = <-c.urgent:
			case frame = <-c.bulk:
			case <-c.Done():
				return nil
			}
		}
		for _, part := range frame() {
			for chunk := range slices.Chunk(part, writeChunkBytes) {
				if err := c.socket.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
					return err
				}
				if _, err := c.socket.Write(chunk); err != nil {
					return err
				}
			}
		}
	}
}
