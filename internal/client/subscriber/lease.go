package subscriber

import (
	"cmp"
	"time"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/tracing"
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
	deliveries []delivery
	// bytes is at most, and wire at least, what the service counts.
	bytes, wire int
	stream      *stream
	received    time.Time
	extendAt    time.Time
	held        bool
	// watched says that later copies of its messages are recognised.
	watched bool
}

// Size returns the number and the payload bytes of a live lease's messages.
func (s *Subscriber) Size(l *Lease) (messages, bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(l.deliveries), l.bytes
}

func (l *Lease) load() load { return load{len(l.deliveries), l.bytes, l.wire} }

// Ack acknowledges leases. It does not block: the calls are made, and retried,
// in the background, and Close waits for them.
func (s *Subscriber) Ack(leases ...*Lease) { s.end(ack, leases) }

// Nack hands leases back to the service in the same way, and goes on pulling.
func (s *Subscriber) Nack(leases ...*Lease) { s.end(nack, leases) }

func (s *Subscriber) end(v verb, leases []*Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle(v, leases...)
}

// settle ends leases and sends the calls that say so.
func (s *Subscriber) settle(v verb, leases ...*Lease) {
	c := call{verb: v, inOrder: s.properties.ordered}
	messages := 0
	for _, l := range leases {
		if l != nil {
			messages += len(l.deliveries)
		}
	}
	c.ackIDs = make([]string, 0, messages)
	for _, l := range leases {
		if _, leased := s.leases[l]; !leased {
			continue
		}
		delete(s.leases, l)
		s.metrics.HeldMessages.Sub(float64(len(l.deliveries)))
		l.stream.unsettled.sub(l.load())
		if l.held {
			l.stream.held.sub(l.load())
		} else {
			s.deactivate(l)
		}
		if c.received.IsZero() || l.received.Before(c.received) {
			c.received = l.received
		}
		c.ackIDs, c.wire = s.appendAckIDs(c.ackIDs, l), c.wire+l.wire
		s.unwatch(l)
		s.retained.drop(l)
		l.deliveries = nil
	}
	switch v {
	case expire:
		s.metrics.Expired.Add(float64(len(c.ackIDs)))
		s.spans.LetGo(tracing.Expired, c.ackIDs...)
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
			s.copies.watch(l)
			l.stream.held.add(l.load())
			s.deactivate(l)
		}
		first := byStream[l.stream]
		if first == nil {
			byStream[l.stream], merged = l, append(merged, l)
			continue
		}
		delete(s.leases, l)
		first.deliveries = append(first.deliveries, l.deliveries...)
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
	byKey := map[K][]delivery{}
	for start, end := 0, 0; start < len(keys); start = end {
		for end < len(keys) && keys[end] == keys[start] {
			end++
		}
		byKey[keys[start]] = append(byKey[keys[start]], l.deliveries[start:end]...)
	}
	groups := map[K]*Lease{keys[0]: l}
	for key, deliveries := range byKey {
		if key != keys[0] {
			groups[key] = s.carve(l, deliveries)
			l.deliveries = l.deliveries[len(deliveries):] // Only its length matters to the next carve.
		}
	}
	l.deliveries = byKey[keys[0]]
	return groups
}

// carve returns a new lease on some of l's messages, with their share of its
// size. The caller takes them out of l.deliveries.
func (s *Subscriber) carve(l *Lease, deliveries []delivery) *Lease {
	part := *l
	part.deliveries = deliveries
	part.bytes = l.bytes * len(deliveries) / len(l.deliveries)
	part.wire = l.wire * len(deliveries) / len(l.deliveries)
	l.bytes, l.wire = l.bytes-part.bytes, l.wire-part.wire
	s.leases[&part] = struct{}{}
	return &part
}

// keepLeases extends the leases that are due, and lets go of those too old.
func (s *Subscriber) keepLeases(now time.Time) {
	var tooOld []*Lease
	due := map[time.Duration][]string{}
	for l := range s.leases {
		age := now.Sub(l.received)
		switch {
		case age >= s.config.MaxLease:
			tooOld = append(tooOld, l)
		case !now.Before(l.extendAt):
			extension, renewIn := s.nextExtension(now, age)
			s.copies.watch(l)
			due[extension] = s.appendAckIDs(due[extension], l)
			l.extendAt = now.Add(renewIn)
		}
	}
	for extension, ackIDs := range due {
		s.calls.send(call{verb: extend, ackIDs: ackIDs, extension: extension})
	}
	if len(tooOld) > 0 {
		s.settle(expire, tooOld...)
		if now.Sub(s.expiryLogged) >= s.config.MaxLease {
			s.expiryLogged = now
			// The caller holds the lock that the leases need.
			go logs.Warn("messages were held for the longest lease and will be delivered again: find what stalls the pipeline, or raise "+errs.Setting("source.MaxLease", "--max-lease"),
				"subscription", s.config.Subscription, "maxLease", s.config.MaxLease)
		}
	}
}

// nextExtension returns the extension to send now, and when to send another. On
// a congested uplink, or after many leases have lapsed, extensions are long, and
// have half their length to arrive.
func (s *Subscriber) nextExtension(now time.Time, age time.Duration) (extension, renewIn time.Duration) {
	extension = s.extensionAt(age)
	if long := s.copies.overloadExtension(); long > extension {
		return long, long/2 - tick
	}
	if s.calls.uplink.congested(now) {
		extension = max(extension, min(congestedLease, s.extensionAt(s.config.MaxLease)))
		return extension, extension/2 - tick
	}
	return extension, extension - extendEarly - tick
}

// extensionAt grows with a lease's age. A long hold so costs few calls, while
// a crash hides a message for no longer than half the time it had been held.
func (s *Subscriber) extensionAt(age time.Duration) time.Duration {
	shortest := shortestLease
	if s.properties.exactlyOnce {
		shortest = shortestExactlyOnceLease
	}
	longest := min(cmp.Or(s.config.LongestExtension, longestLease), longestLease).Truncate(time.Second)
	return max(shortest, min((age/2).Truncate(shortestLease), longest))
}

// LongestHidden returns the longest that a message can stay leased after a
// process with this Config has died. The answer can grow once, when the service
// first says that the subscription is exactly-once.
func (s *Subscriber) LongestHidden() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.extensionAt(s.config.MaxLease)
}

func (s *Subscriber) oldestReceipt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.oldestLease()
}

func (s *Subscriber) oldestLease() (oldest time.Time) {
	for l := range s.leases {
		if oldest.IsZero() || l.received.Before(oldest) {
			oldest = l.received
		}
	}
	return oldest
}
