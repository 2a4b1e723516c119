package subscriber

import (
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/mem"
)

// frameBytes is the size of a full HTTP/2 data frame.
const frameBytes = 16 << 10

// frames is the pool from which gRPC takes a buffer for each data frame above
// 1 KiB that it reads. gRPC tells of a response only once it is whole, so this is
// how a subscriber learns that a large one is on its way over a slow link.
//
// It also saves the clearing of each buffer, which gRPC's own pool does.
type frames struct{ arrived atomic.Bool }

var fullFrames = sync.Pool{New: func() any { return new(make([]byte, frameBytes)) }}

func isFull(size int) bool { return frameBytes/2 < size && size <= frameBytes }

// Get implements [mem.BufferPool].
func (f *frames) Get(length int) *[]byte {
	f.arrived.Store(true)
	if !isFull(length) {
		return mem.DefaultBufferPool().Get(length)
	}
	buffer := fullFrames.Get().(*[]byte)
	*buffer = (*buffer)[:length]
	return buffer
}

// Put implements [mem.BufferPool].
func (f *frames) Put(buffer *[]byte) {
	if cap(*buffer) == frameBytes {
		fullFrames.Put(buffer)
	} else {
		mem.DefaultBufferPool().Put(buffer)
	}
}

// noteArrivals runs at each tick, and keeps the time in which frames arrive
// from counting as quiet.
func (s *Subscriber) noteArrivals(now time.Time) {
	if s.frames.arrived.Swap(false) {
		s.lastArrival, s.quietSince = now, now
	}
}

// allowForTransit lengthens the lease with which the service sends messages,
// while a response is slow to arrive. A message's lease cannot be extended
// until the message is here, so it would otherwise expire on the way each time.
func (st *stream) allowForTransit(now time.Time) {
	p, s := st.slot.pull, st.slot.s
	if now.Sub(s.lastArrival) > time.Second || st.probed.IsZero() {
		st.inTransit = 0
		return
	}
	st.inTransit += tick
	if longer := min(2*p.firstLease, s.extensionAt(s.config.MaxLease)); 4*st.inTransit > p.firstLease && longer > p.firstLease {
		p.firstLease = longer
		for _, sl := range p.slots {
			if sl.stream != nil {
				sl.stream.sendPing(now)
			}
		}
	}
}
