package outrigger

import (
	"context"
	"net"
	"sync"
)

// lane is a connection for one class of large requests. A connection's frames are read in order, so without
// lanes an upload would hold up every more urgent call behind it.
//
// The connection is open only while it has calls. The daemon closes an idle one, and might do so just as a
// request is sent.
type lane struct {
	connect func(context.Context) (*connection, error)
	// connecting is held by the one caller that may connect. It is a channel so that others can stop waiting.
	connecting chan struct{}

	mu      sync.Mutex
	current *connection
	callers map[*connection]int
}

func newLane(connect func(context.Context) (*connection, error)) *lane {
	return &lane{connect: connect, connecting: make(chan struct{}, 1), callers: map[*connection]int{}}
}

// acquire returns the connection, which it opens if need be. The caller must release it.
func (l *lane) acquire(ctx context.Context) (*connection, error) {
	select {
	case l.connecting <- struct{}{}:
		defer func() { <-l.connecting }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if conn := l.share(); conn != nil {
		return conn, nil
	}
	conn, err := l.connect(ctx)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current, l.callers[conn] = conn, 1
	return conn, nil
}

// share adds a caller to the open connection. It returns nil if there is none.
func (l *lane) share() *connection {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil || l.current.Err() != nil {
		return nil
	}
	l.callers[l.current]++
	return l.current
}

func (l *lane) release(conn *connection) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.callers[conn]--; l.callers[conn] == 0 {
		delete(l.callers, conn)
		conn.Close(net.ErrClosed)
	}
}
