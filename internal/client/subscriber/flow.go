package subscriber

import (
	"slices"
	"time"
)

// load is an amount of messages. bytes counts their payloads, which is no more
// than the service counts, and wire their encodings, which is no less.
type load struct{ messages, bytes, wire int }

func (l *load) add(o load) { *l = load{l.messages + o.messages, l.bytes + o.bytes, l.wire + o.wire} }
func (l *load) sub(o load) { *l = load{l.messages - o.messages, l.bytes - o.bytes, l.wire - o.wire} }

// The service limits what is unsettled on each stream, and every new stream
// starts afresh. Three rules follow from that:
//
//   - A slot's new stream asks only for the room that its active messages leave, so
//     that a reconnect never brings more than the slot will read. One that got less
//     than the slot's share is replaced when nothing is active.
//   - A stream that is half filled with messages that are set aside is replaced, so
//     that any number of those can wait without stalling it.
//   - The service may set a lower limit than was asked for, and does not say so.
//     A stream that goes quiet with any set aside is therefore replaced too,
//     and only one that has none can show that the subscription is empty.

// release gives back the room of messages that are settled or set aside.
func (sl *slot) release(l load) {
	sl.active.sub(l)
	signal(sl.room)
	if sl.leaving {
		sl.pull.offerRoom()
	}
	sl.replaceFilled()
}

// leastServiceLimit is the fewest messages at which a stall is taken for a
// limit of the service. A trickle of messages stalls at small numbers all the
// time.
const leastServiceLimit = 10

// replaceFilled retires the slot's stream if it got less than its share and
// nothing is active, if it is half filled with messages that are set aside, or
// if it has set aside as many as the last stream had when that went quiet.
func (sl *slot) replaceFilled() {
	st := sl.stream
	if st == nil || !sl.hasRoomForStream() {
		return
	}
	if st.setAside.messages > sl.stalledAt {
		sl.stalledAt = 0
	}
	cramped := st.allowance != sl.allowance && !sl.isActive()
	if cramped || st.allowance.halfFilledBy(st.setAside) || sl.stalledAt >= leastServiceLimit && st.setAside.messages == sl.stalledAt {
		st.retire()
	}
}

// replaceStalled retires a stream that has gone quiet while nearly all its
// messages are set aside. On an ordered subscription those would hold back
// their keys on any stream, so the stream is kept.
func (sl *slot) replaceStalled() {
	if st := sl.stream; st != nil && 10*sl.active.messages <= st.setAside.messages && !sl.s.properties.ordered {
		sl.stalledAt = st.setAside.messages
		st.retire()
	}
}

func (sl *slot) isActive() bool { return sl.active.messages > 0 }

func (sl *slot) hasRoomForStream() bool {
	return !sl.isActive() || !sl.allowance.halfFilledBy(sl.active)
}

func (l load) halfFilledBy(o load) bool {
	return 2*o.messages >= l.messages || 2*o.wire >= l.bytes
}

// overfull reports whether the slot must stop reading, and let what is unread
// be redelivered. That happens if the broker has ignored flow control, or sent
// a last message that crossed the byte limit, or if acks pile up unsent.
func (sl *slot) overfull() bool {
	// Acks that cannot be sent take memory too.
	settling, _ := sl.s.calls.pending()
	return sl.active.messages > sl.allowance.messages || sl.active.bytes > sl.allowance.bytes ||
		settling.messages > 4*max(sl.s.config.MaxMessages, DefaultMaxMessages)
}

// readAhead is how many bytes of decoded messages may wait for the reader before streams
// slow down. What is decoded sooner adds to the heap, and leaves the CPU's cache.
const readAhead = 512 << 10

// slowDown pauses a stream that is far ahead of the reader, until the reader has
// caught up. It never makes the stream slower than the service's own limit,
// since the leases of messages that are still unread cannot be extended.
func (st *stream) slowDown(justRead int) {
	s := st.slot.s
	if s.buffered <= readAhead {
		return
	}
	timer := time.NewTimer(time.Duration(justRead) * time.Second / serviceRate)
	defer timer.Stop()
	if s.caughtUp == nil {
		s.caughtUp = make(chan struct{})
	}
	caughtUp := s.caughtUp
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-caughtUp:
	case <-timer.C:
	case <-st.slot.pull.stopping.Done():
	}
}

// awaitRoom blocks until ready is true or the slot is told to end. The
// subscriber's lock is held on entry and on return.
func (sl *slot) awaitRoom(ready func() bool) {
	for !ready() && sl.pull.stopping.Err() == nil {
		sl.s.mu.Unlock()
		select {
		case <-sl.room:
		case <-sl.pull.stopping.Done():
		}
		sl.s.mu.Lock()
	}
}

// Starved reports whether nothing more will come, on some stream, until the
// reader settles or sets aside what it has taken.
func (s *Subscriber) Starved() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pull == nil || s.properties.ordered {
		return true
	}
	for _, sl := range s.pull.slots {
		if st := sl.stream; st == nil || st.unsettled.messages >= st.allowance.messages || st.unsettled.wire >= st.allowance.bytes {
			return true
		}
	}
	return false
}

// hindered reports whether anything of ours can be keeping messages back.
func (s *Subscriber) hindered() bool {
	settling, _ := s.calls.pending()
	if len(s.buffer) > 0 || slices.ContainsFunc(s.pull.leaving, (*slot).isActive) || s.properties.ordered && len(s.leases)+settling.messages > 0 {
		return true
	}
	for _, sl := range s.pull.slots {
		unsettled := settling
		if sl.stream != nil {
			unsettled.add(sl.stream.unsettled)
		}
		if sl.isActive() || unsettled.messages > 0 && sl.allowance.halfFilledBy(unsettled) {
			return true
		}
	}
	return false
}

// Quiet returns for how long the subscription has seemed empty, and when that
// was last confirmed. Pub/Sub never says that it is, so this is a heuristic:
// the service answered on every stream, it delivered nothing, and nothing of
// ours can have kept messages back. It does not grow in an outage.
func (s *Subscriber) Quiet() (quiet time.Duration, confirmed time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pull == nil || s.failure != nil || s.hindered() {
		return 0, time.Time{}
	}
	for i, sl := range s.pull.slots {
		if i == 0 || sl.confirmed.Before(confirmed) {
			confirmed = sl.confirmed
		}
	}
	if !confirmed.After(s.quietSince) {
		return 0, time.Time{}
	}
	return confirmed.Sub(s.quietSince), confirmed
}
