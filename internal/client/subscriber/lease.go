package subscriber

import (
	"log/slog"
	"slices"
	"time"
)

// The service's bounds on a lease.
const (
	shortestLease            = 10 * time.Second
	shortestExactlyOnceLease = time.Minute
	longestLease             = 10 * time.Minute
)

const (
	// extendEarly leaves an extension time to arrive.
	extendEarly = 5 * time.Second
	// receiptDelay puts off the extension on receipt, which makes up for time
	// spent in transit. Most messages are acked sooner, and so never need it.
	receiptDelay = 500 * time.Millisecond
)

// A Lease keeps some received messages from being delivered again. It ends
// once: by an ack, by a nack, or by reaching its maximum age. Whatever is done
// with it afterwards is ignored.
//
// Its fields are guarded by its subscriber's lock. It is live while it is in
// the subscriber's table.
type Lease struct {
	ackIDs []string
	// bytes is at most, and wire at least, what the service counts.
	bytes, wire int
	stream      *stream
	received    time.Time
	extendAt    time.Time
	held        bool
}

// Size returns the number and the payload bytes of a live lease's messages.
func (s *Subscriber) Size(l *Lease) (messages, bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(l.ackIDs), l.bytes
}

func (l *Lease) load() load { return load{len(l.ackIDs), l.bytes, l.wire} }

// Ack acknowledges leases. It does not block: the calls are made, and retried,
// in the background, and Close waits for them.
func (s *Subscriber) Ack(leases ...*Lease) { s.end(ack, leases) }

// Nack hands leases back to the service, in the same way.
func (s *Subscriber) Nack(leases ...*Lease) { s.end(nack, leases) }

// Forget stops keeping leases that another process has been given to ack.
func (s *Subscriber) Forget(leases ...*Lease) { s.end(forget, leases) }

// AckIDs acknowledges messages that another subscriber received.
func (s *Subscriber) AckIDs(ackIDs []string) {
	s.calls.send(call{verb: ack, ackIDs: ackIDs})
}

// IDsOf returns the ack IDs of the leases that are live.
func (s *Subscriber) IDsOf(leases ...*Lease) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var ackIDs []string
	for _, l := range leases {
		if _, leased := s.leases[l]; leased {
			ackIDs = append(ackIDs, l.ackIDs...)
		}
	}
	return ackIDs
}

func (s *Subscriber) end(v verb, leases []*Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle(v, leases...)
}

// settle ends leases and sends the calls that say so.
func (s *Subscriber) settle(v verb, leases ...*Lease) {
	c := call{verb: v, inOrder: s.properties.ordered}
	var ackIDs [][]string
	for _, l := range leases {
		if _, leased := s.leases[l]; !leased {
			continue
		}
		delete(s.leases, l)
		s.metrics.HeldMessages.Sub(float64(len(l.ackIDs)))
		l.stream.unsettled.sub(l.load())
		if l.held {
			l.stream.held.sub(l.load())
		} else {
			s.deactivate(l)
		}
		if ackIDs == nil || l.received.Before(c.received) {
			c.received = l.received
		}
		ackIDs, c.wire = append(ackIDs, l.ackIDs), c.wire+l.wire
		l.ackIDs = nil
	}
	c.ackIDs = slices.Concat(ackIDs...)
	switch v {
	case expire:
		s.metrics.Expired.Add(float64(len(c.ackIDs)))
	case ack, nack:
		s.calls.send(c)
	}
}

// deactivate gives a lease's room back to flow control.
func (s *Subscriber) deactivate(l *Lease) {
	s.metrics.HeldBytes.Sub(float64(l.bytes))
	l.stream.slot.release(l.load())
}

// Hold takes leases out of flow control, for messages that have left the
// reader's memory but cannot be acked for a long time. It returns the leases
// that stand for them from now on, merged where possible.
func (s *Subscriber) Hold(leases ...*Lease) []*Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	var merged []*Lease
	byStream := map[*stream]*Lease{}
	for _, l := range leases {
		if _, leased := s.leases[l]; !leased {
			continue
		}
		if !l.held {
			l.held = true
			l.stream.held.add(l.load())
			s.deactivate(l)
		}
		first := byStream[l.stream]
		if first == nil {
			byStream[l.stream], merged = l, append(merged, l)
			continue
		}
		delete(s.leases, l)
		first.ackIDs = append(first.ackIDs, l.ackIDs...)
		first.bytes, first.wire = first.bytes+l.bytes, first.wire+l.wire
		if l.extendAt.Before(first.extendAt) {
			first.extendAt = l.extendAt
		}
	}
	return merged
}

// Group divides a lease by keys, one for each of its messages. The lease itself
// must not be used afterwards, but it may be among those returned.
func Group[K comparable](s *Subscriber, l *Lease, keys []K) map[K]*Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, leased := s.leases[l]; !leased || len(keys) == 0 {
		return nil
	}
	ackIDs := map[K][]string{}
	for start, end := 0, 0; start < len(keys); start = end {
		for end < len(keys) && keys[end] == keys[start] {
			end++
		}
		ackIDs[keys[start]] = append(ackIDs[keys[start]], l.ackIDs[start:end]...)
	}
	groups := map[K]*Lease{keys[0]: l}
	for key, ids := range ackIDs {
		if key != keys[0] {
			groups[key] = s.carve(l, ids)
			l.ackIDs = l.ackIDs[len(ids):] // Only its length matters to the next carve.
		}
	}
	l.ackIDs = ackIDs[keys[0]]
	return groups
}

// carve returns a new lease on some of l's messages, with their share of its
// size. The caller takes them out of l.ackIDs.
func (s *Subscriber) carve(l *Lease, ackIDs []string) *Lease {
	part := *l
	part.ackIDs = ackIDs
	part.bytes = l.bytes * len(ackIDs) / len(l.ackIDs)
	part.wire = l.wire * len(ackIDs) / len(l.ackIDs)
	l.bytes, l.wire = l.bytes-part.bytes, l.wire-part.wire
	s.leases[&part] = struct{}{}
	return &part
}

// keepLeases extends the leases that are due, and lets go of those too old.
func (s *Subscriber) keepLeases(now time.Time) {
	var tooOld []*Lease
	due := map[time.Duration][][]string{}
	for l := range s.leases {
		age := now.Sub(l.received)
		switch {
		case age >= s.config.MaxLease:
			tooOld = append(tooOld, l)
		case !now.Before(l.extendAt):
			extension := s.extensionAt(age)
			due[extension] = append(due[extension], l.ackIDs)
			l.extendAt = now.Add(extension - extendEarly - tick)
		}
	}
	for extension, ackIDs := range due {
		s.calls.send(call{verb: extend, ackIDs: slices.Concat(ackIDs...), extension: extension})
	}
	if len(tooOld) > 0 {
		s.settle(expire, tooOld...)
		if now.Sub(s.expiryLogged) >= s.config.MaxLease {
			s.expiryLogged = now
			slog.Warn("messages were held for the longest lease and will be delivered again: find what stalls the pipeline, or raise source.MaxLease",
				"subscription", s.config.Subscription, "maxLease", s.config.MaxLease)
		}
	}
}

// extensionAt grows with a lease's age. A long hold so costs few calls, while
// a crash hides a message for no longer than half the time it had been held.
func (s *Subscriber) extensionAt(age time.Duration) time.Duration {
	shortest := shortestLease
	if s.properties.exactlyOnce {
		shortest = shortestExactlyOnceLease
	}
	return min(max(shortest, (age/2).Truncate(shortestLease)), longestLease)
}

func (s *Subscriber) oldestReceipt() (oldest time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.leases {
		if oldest.IsZero() || l.received.Before(oldest) {
			oldest = l.received
		}
	}
	return oldest
}
