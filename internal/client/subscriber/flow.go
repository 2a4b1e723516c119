package subscriber

import "time"

// load is an amount of messages. bytes counts their payloads, which is no more
// than the service counts, and wire their encodings, which is no less.
type load struct{ messages, bytes, wire int }

func (l *load) add(o load) { *l = load{l.messages + o.messages, l.bytes + o.bytes, l.wire + o.wire} }
func (l *load) sub(o load) { *l = load{l.messages - o.messages, l.bytes - o.bytes, l.wire - o.wire} }

// The service limits what is unsettled on each stream, and every new stream
// starts afresh. Two rules follow from that:
//
//   - A slot opens a stream only when it has nothing active, so that a
//     reconnect never brings more than the slot will read.
//   - A stream that is half filled with held messages is replaced, so that any
//     number of them can be held without stalling it.

// release gives back the room of messages that are settled or held.
func (sl *slot) release(l load) {
	sl.active.sub(l)
	signal(sl.room)
	if st := sl.stream; st != nil && sl.active.messages == 0 && sl.halfFilledBy(st.held) {
		st.retire()
	}
}

func (sl *slot) halfFilledBy(l load) bool {
	return 2*l.messages >= sl.allowance.messages || 2*l.wire >= sl.allowance.bytes
}

// overfull is true only where the broker has ignored flow control, or sent a
// last message that crossed the byte limit. The slot then stops reading, and
// lets what is unread be redelivered.
func (sl *slot) overfull() bool {
	// Acks that cannot be sent take memory too.
	settling, _ := sl.s.calls.pending()
	return sl.active.messages > sl.allowance.messages || sl.active.bytes > sl.allowance.bytes ||
		settling.messages > 4*max(sl.s.config.MaxMessages, DefaultMaxMessages)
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
// reader settles or holds what it has taken.
func (s *Subscriber) Starved() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pull == nil || s.properties.ordered {
		return true
	}
	for _, sl := range s.pull.slots {
		if st := sl.stream; st == nil || st.unsettled.messages >= sl.allowance.messages || st.unsettled.wire >= sl.allowance.bytes {
			return true
		}
	}
	return false
}

// hindered reports whether anything of ours can be keeping messages back.
func (s *Subscriber) hindered() bool {
	settling, _ := s.calls.pending()
	if len(s.buffer) > 0 || s.properties.ordered && len(s.leases)+settling.messages > 0 {
		return true
	}
	for _, sl := range s.pull.slots {
		unsettled := settling
		if sl.stream != nil {
			unsettled.add(sl.stream.unsettled)
		} else if sl.active.messages > 0 {
			return true
		}
		if sl.halfFilledBy(unsettled) {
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
