package rpc

import (
	"net"
	"slices"
	"sync"
)

// frame is a message that waits to be written.
type frame struct {
	// build is called when the frame's turn comes, so that the time left that it states is accurate.
	build func() net.Buffers
	// isUrgent puts a small frame ahead of the requests for proofs.
	isUrgent bool
	// taken is closed when the writer starts on the frame.
	taken chan struct{}
}

// outbox holds the frames that the writer has not yet taken.
type outbox struct {
	mu     sync.Mutex
	frames []*frame
	// added has a value if a frame may have been added since the writer last looked.
	added chan struct{}
}

func (o *outbox) add(isUrgent bool, build func() net.Buffers) *frame {
	added := &frame{build: build, isUrgent: isUrgent, taken: make(chan struct{})}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.frames = append(o.frames, added)
	select {
	case o.added <- struct{}{}:
	default:
	}
	return added
}

// take returns the build function of the oldest urgent frame, or else of the oldest frame, or else nil.
func (o *outbox) take() (build func() net.Buffers) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.frames) == 0 {
		return nil
	}
	index := max(slices.IndexFunc(o.frames, func(f *frame) bool { return f.isUrgent }), 0)
	next := o.frames[index]
	o.frames = slices.Delete(o.frames, index, index+1)
	close(next.taken)
	// The frame lives until its call is answered, and must not keep the request's bytes that long.
	build, next.build = next.build, nil
	return build
}

// withdraw removes a frame. It returns false if the writer has taken the frame already.
func (o *outbox) withdraw(unwanted *frame) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	index := slices.Index(o.frames, unwanted)
	if index >= 0 {
		o.frames = slices.Delete(o.frames, index, index+1)
	}
	return index >= 0
}
