// Package rpc makes calls to a daemon, one at a time on each connection.
package rpc

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"outrigger/internal/wire"
)

// Conn is a connection. It is not safe for concurrent use, and is of no use after an error or a Failure.
type Conn struct {
	stream net.Conn
	socket socket
	lastID uint64
}

// socket is the Unix or TCP socket that carries the stream.
type socket interface {
	io.Closer
	CloseRead() error
}

// Dial opens a connection without TLS. A test on a simulated clock replaces it, since no real socket keeps that time.
var Dial = new(net.Dialer).DialContext

// New takes over a Unix, TCP or TLS connection.
func New(stream net.Conn) *Conn {
	carrier := stream
	if encrypted, isTLS := stream.(*tls.Conn); isTLS {
		carrier = encrypted.NetConn()
	}
	if tcp, isTCP := carrier.(*net.TCPConn); isTCP {
		// Closing resets the connection. An orderly close would wait behind a request that the daemon has not read.
		_ = tcp.SetLinger(0)
	}
	return &Conn{stream: stream, socket: carrier.(socket)}
}

// Close hangs up, which cancels a call that the daemon has not answered. It sends no TLS alert, since that would
// wait behind a request which the daemon has not read.
func (c *Conn) Close() { _ = c.socket.Close() }

// Call sends a call and reads its answer. onSent, unless it is nil, runs before Call returns if the socket takes the
// whole call.
//
// An answer that has arrived is always read. Only the read decides the outcome, so a failed write hides nothing. And
// the end of ctx only shuts the socket for reading, after which Linux still gives the bytes that it holds. If they
// are no answer, the error is the cause of ctx.
func (c *Conn) Call(ctx context.Context, call wire.Call, onSent func()) (wire.Answer, error) {
	if ctx.Err() != nil {
		return wire.Answer{}, context.Cause(ctx)
	}
	timeLeft := wire.MaxTimeLeft
	if deadline, isSet := ctx.Deadline(); isSet {
		timeLeft = time.Until(deadline)
	}
	c.lastID++
	method := call.Method
	stopWriting := c.startWriting(net.Buffers{call.Header(c.lastID, timeLeft), call.Arguments}, onSent)
	defer stopWriting()
	defer context.AfterFunc(ctx, func() { _ = c.socket.CloseRead() })()

	answer, err := wire.ReadAnswer(c.stream)
	if errors.Is(err, io.EOF) {
		err = errors.New("it hung up")
	}
	switch {
	case err != nil:
		return wire.Answer{}, cmp.Or(context.Cause(ctx), err)
	case answer.ID != c.lastID, answer.Failure == nil && answer.Method != method:
		return wire.Answer{}, fmt.Errorf("it answered call %d of method %d as if it were call %d of method %d",
			c.lastID, method, answer.ID, answer.Method)
	}
	return answer, nil
}

// startWriting writes in the background, since the daemon may refuse a request before it has read it all.
func (c *Conn) startWriting(frame net.Buffers, onSent func()) (stop func()) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if _, err := frame.WriteTo(c.stream); err == nil && onSent != nil {
			onSent()
		}
	}()
	return func() {
		_ = c.stream.SetWriteDeadline(time.Now())
		<-ended
		_ = c.stream.SetWriteDeadline(time.Time{})
	}
}
