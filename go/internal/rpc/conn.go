// Package rpc carries many calls at once over one connection to a daemon.
package rpc

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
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
	outbox  outbox
	alive   context.Context
	end     context.CancelCauseFunc

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]chan wire.Answer
}

// New takes over the socket. The connection ends with [os.ErrDeadlineExceeded] if the daemon accepts no bytes
// for as long as timeout, or leaves a Query unanswered for that long. A timeout of zero means no limit.
func New(socket net.Conn, timeout time.Duration) *Conn {
	c := &Conn{
		socket:  socket,
		timeout: cmp.Or(timeout, wire.MaxTimeLeft),
		outbox:  outbox{added: make(chan struct{}, 1)},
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
func (c *Conn) Call(ctx context.Context, call wire.Call) (wire.Answer, error) {
	return c.start(ctx, call, false)()
}

// Upload is a Call that runs onSent once the socket has taken all of the request, if it ever does.
func (c *Conn) Upload(ctx context.Context, call wire.Call, onSent func()) (wire.Answer, error) {
	wait := c.start(ctx, call, false)
	// The writer comes to this empty frame when it has finished the request's.
	c.outbox.add(false, func() net.Buffers {
		onSent()
		return nil
	})
	return wait()
}

// Query is a Call of a method that a live daemon answers at once. It is sent ahead of the Calls that wait.
func (c *Conn) Query(ctx context.Context, call wire.Call) (wire.Answer, error) {
	return c.start(ctx, call, true)()
}

// start queues the call, and returns the function that waits for its answer.
func (c *Conn) start(ctx context.Context, call wire.Call, isQuery bool) func() (wire.Answer, error) {
	if err := ctx.Err(); err != nil {
		return func() (wire.Answer, error) { return wire.Answer{}, err }
	}
	id, reply := c.register()
	method := call.Method
	queued := c.outbox.add(isQuery, func() net.Buffers {
		timeLeft := wire.MaxTimeLeft
		if deadline, isSet := ctx.Deadline(); isSet {
			timeLeft = time.Until(deadline)
		}
		return net.Buffers{call.Header(id, timeLeft), call.Arguments}
	})
	return func() (wire.Answer, error) {
		defer c.unregister(id)
		select {
		case <-queued.taken:
		case <-ctx.Done():
		case <-c.Done():
		}
		if c.outbox.withdraw(queued) {
			return wire.Answer{}, cmp.Or(ctx.Err(), c.Err())
		}
		answer, err := c.awaitAnswer(ctx, id, reply, isQuery)
		if err == nil && answer.Failure == nil && answer.Method != method {
			c.Close(fmt.Errorf("it answered method %d as if it were %d", method, answer.Method))
			return wire.Answer{}, c.Err()
		}
		return answer, err
	}
}

func (c *Conn) awaitAnswer(ctx context.Context, id uint64, reply <-chan wire.Answer, isQuery bool) (wire.Answer, error) {
	var overdue <-chan time.Time
	if isQuery {
		overdue = time.After(c.timeout)
	}
	select {
	case answer := <-reply:
		return answer, nil
	case <-ctx.Done():
		c.outbox.add(true, func() net.Buffers { return net.Buffers{wire.Cancel(id)} })
		return wire.Answer{}, ctx.Err()
	case <-overdue:
		c.Close(fmt.Errorf("it gave no answer for %v: %w", c.timeout, os.ErrDeadlineExceeded))
	case <-c.Done():
		// A daemon that stops hangs up right after its last answer.
		if len(reply) > 0 {
			return <-reply, nil
		}
	}
	return wire.Answer{}, c.Err()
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
		build := c.outbox.take()
		if build == nil {
			select {
			case <-c.outbox.added:
				continue
			case <-c.Done():
				return nil
			}
		}
		for _, part := range build() {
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
