package publisher

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// callFraming is more than gRPC, HTTP/2 and TLS add to a small request.
	callFraming = 1024
	// leastMovement is more than pings and handshakes move in one interval.
	leastMovement = 1024
	// maxUnseen bounds the time that is allowed for bytes in a proxy's buffers.
	maxUnseen = 15 * time.Second
)

// uplink measures the time that a slow link spends carrying requests. No
// timeout of the publisher counts that time.
//
// Bytes also move in an outage, as calls are made and retried. So an interval
// counts only if more bytes moved than the calls of that interval and the one
// before can explain: the link is then working off older requests.
type uplink struct {
	sent     func() int64
	interval time.Duration
	carrying atomic.Int64 // In nanoseconds.

	mu                   sync.Mutex
	calls                int
	timer                *time.Timer // Runs while there are calls.
	sentBefore           int64
	handed, handedBefore int64         // Bytes given to gRPC in this interval, and in the last.
	unanswered           time.Duration // Since the last answer, or the first call.
	// unseen is how much longer bytes may still be moving where they cannot be
	// counted, as in a proxy. They are allowed as long again as they took to get
	// this far.
	unseen time.Duration
}

// Carrying returns the total time that the link has been seen to carry
// requests.
func (u *uplink) Carrying() time.Duration { return time.Duration(u.carrying.Load()) }

func (u *uplink) begin(bytes int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.calls++
	if u.timer == nil {
		u.sentBefore, u.handed, u.handedBefore, u.unanswered, u.unseen = u.sent(), 0, 0, 0, 0
		u.timer = time.AfterFunc(u.interval, u.measure)
	}
	u.handed += int64(bytes + bytes/100 + callFraming)
}

func (u *uplink) end(answered bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.calls--
	if answered {
		u.unanswered, u.unseen = 0, 0
	}
}

func (u *uplink) measure() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.calls == 0 {
		u.timer = nil
		return
	}
	sent := u.sent()
	u.unanswered += u.interval
	switch {
	case sent-u.sentBefore >= u.handed+u.handedBefore+leastMovement:
		u.unseen = min(u.unanswered, maxUnseen)
		u.carrying.Add(int64(u.interval))
	case u.unseen > 0:
		u.unseen -= u.interval
		u.carrying.Add(int64(u.interval))
	}
	u.sentBefore, u.handedBefore, u.handed = sent, u.handed, 0
	u.timer.Reset(u.interval)
}
