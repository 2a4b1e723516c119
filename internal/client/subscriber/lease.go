package subscriber

import (
	"cmp"
	"time"

	"github.com/beampubsub/beampubsub/connector"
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

// A Lease keeps some received messages from being delivered again. It is settled
// once: by an ack, by a nack, or by reaching its maximum age. Whatever is done
// with it afterwards is ignored.
//
// Its fields are guarded by its subscriber's lock. It is live while it is in
// the subscriber's table.
type Lease struct {
	deliveries []delivery
	// bytes is the size of the payloads and wire that of the encodings. What the
	// service counts lies between the two.
	bytes, wire int
	stream      *stream
	received    time.Time
	extendAt    time.Time
	setAside    bool
	// watched says that later copies of its messages are recognised.
	watched bool
}

func (l *Lease) load() load { return load{len(l.deliveries), l.bytes, l.wire} }

// Ack acknowledges leases, and does not block. They are kept until the service has
// answered, so that a message whose ack is slow does not come again. Then, or if the
// ack is given up, answered is called on a goroutine of its own. Close waits for that.
func (s *Subscriber) Ack(answered func(), leases ...*Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, settled := s.remove(leases)
	soonest := time.Now().Add(receiptDelay)
	for _, l := range settled {
		s.acking[l] = struct{}{}
		if l.extendAt.Before(soonest) {
			l.extendAt = soonest // Most acks are answered by then.
		}
	}
	c.verb, c.answered = ack, func() { s.confirm(settled, answered) }
	s.calls.send(c)
}

// confirm ends leases whose ack is answered. If copies have come meanwhile, it
// first acks those.
func (s *Subscriber) confirm(leases []*Lease, answered func()) {
	s.mu.Lock()
	var later []string
	for _, l := range leases {
		later = s.copies.appendUnsettled(later, l)
	}
	if len(later) > 0 {
		defer s.mu.Unlock()
		s.calls.send(call{verb: ack, ackIDs: later, answered: func() { s.confirm(leases, answered) }})
		return
	}
	s.end(leases)
	s.mu.Unlock()
	answered()
}

// Nack hands leases back to the service, and goes on pulling. It does not block.
func (s *Subscriber) Nack(leases ...*Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.letGo(nack, leases...)
}

// letGo ends leases with a nack, or lets them expire.
func (s *Subscriber) letGo(v verb, leases ...*Lease) {
	c, settled := s.remove(leases)
	s.end(settled)
	if c.verb = v; v == nack {
		s.calls.send(c)
		return
	}
	if len(settled) > 0 {
		s.lost.Store(true)
	}
	s.metrics.Expired.Add(float64(len(c.ackIDs)))
	s.spans.LetGo(tracing.Expired, c.ackIDs...)
}

// remove takes those of the leases that are live out of the table and of flow
// control. It returns them, with the call that tells the service.
func (s *Subscriber) remove(leases []*Lease) (c call, settled []*Lease) {
	messages := 0
	for _, l := range leases {
		if _, live := s.leases[l]; live {
			delete(s.leases, l)
			settled, messages = append(settled, l), messages+len(l.deliveries)
		}
	}
	c = call{inOrder: s.properties.ordered, ackIDs: make([]string, 0, messages)}
	for _, l := range settled {
		l.stream.unsettled.sub(l.load())
		if l.setAside {
			l.stream.setAside.sub(l.load())
		} else {
			s.deactivate(l)
		}
		if c.received.IsZero() || l.received.Before(c.received) {
			c.received = l.received
		}
		for _, d := range l.deliveries {
			c.ackIDs = append(c.ackIDs, d.ackID)
		}
		c.ackIDs, c.wire = s.copies.appendUnsettled(c.ackIDs, l), c.wire+l.wire
		s.retained.drop(l)
	}
	return c, settled
}

// end forgets settled leases. Their messages are read if they come again.
func (s *Subscriber) end(settled []*Lease) {
	for _, l := range settled {
		delete(s.acking, l)
		s.metrics.HeldMessages.Sub(float64(len(l.deliveries)))
		s.unwatch(l)
		l.deliveries = nil
	}
}

// kept yields the live leases, and those whose ack is not yet answered.
func (s *Subscriber) kept(yield func(*Lease) bool) {
	for _, table := range []map[*Lease]struct{}{s.leases, s.acking} {
		for l := range table {
			if !yield(l) {
				return
			}
		}
	}
}

// deactivate gives a lease's room back to flow control.
func (s *Subscriber) deactivate(l *Lease) {
	s.metrics.HeldBytes.Sub(float64(l.bytes))
	l.stream.slot.release(l.load())
}

// SetAside takes a lease out of flow control, for messages that have left the
// reader's memory but cannot be acked for a long time.
func (s *Subscriber) SetAside(l *Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, live := s.leases[l]; live && !l.setAside {
		l.setAside = true
		s.copies.watch(l)
		l.stream.setAside.add(l.load())
		s.deactivate(l)
	}
}

// Merge appends the messages of a later lease to those of l, and reports whether
// it could. The later one must then not be used again.
func (s *Subscriber) Merge(l, later *Lease) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, live := s.leases[l]
	_, laterLive := s.leases[later]
	if !live || !laterLive || l.stream != later.stream || l.watched != later.watched || l.setAside != later.setAside {
		return false
	}
	delete(s.leases, later)
	l.deliveries = append(l.deliveries, later.deliveries...)
	l.bytes, l.wire = l.bytes+later.bytes, l.wire+later.wire
	if later.extendAt.Before(l.extendAt) {
		l.extendAt = later.extendAt
	}
	return true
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
	for l := range s.kept {
		age := now.Sub(l.received)
		switch {
		case age >= s.config.MaxLease: // letGo skips a lease whose ack is on its way.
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
	live := len(s.leases)
	if s.letGo(expire, tooOld...); len(s.leases) < live && now.Sub(s.expiryLogged) >= s.config.MaxLease {
		s.expiryLogged = now
		// A goroutine logs, since the caller holds the subscriber's lock.
		go logs.Warn("messages were held for the longest lease and will be delivered again: find what stalls the pipeline, or raise source.MaxLease",
			"subscription", s.config.Subscription, "maxLease", s.config.MaxLease)
	}
}

// nextExtension returns the extension to send now, and when to send another. On
// a congested uplink, or after many leases have lapsed, extensions are long, and
// have half their length to arrive.
func (s *Subscriber) nextExtension(now time.Time, age time.Duration) (extension, renewIn time.Duration) {
	defer func() { s.longestLease = max(s.longestLease, extension) }()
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

// extensionAt returns the extension for a lease of some age, which grows with
// the age. So a long hold costs few calls, while a crash hides a message for no
// longer than half the time it had been held.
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

// ShortestLease is the lease of a message that has just come.
func (s *Subscriber) ShortestLease() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.extensionAt(0)
}

// LongestLease is the longest lease that the service has been asked for, or
// soon can be.
func (s *Subscriber) LongestLease() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(s.longestLease, s.extensionAt(s.config.MaxLease))
}

// TakeLoss reports whether, since the last call, an ack has failed or a lease may have run out.
func (s *Subscriber) TakeLoss() bool { return s.lost.Swap(false) }

// Divide parts a batch into the messages that are wanted, and the lease on the rest, which is set aside. Either may be nil.
func (s *Subscriber) Divide(batch Batch, wanted func(*connector.Message) bool) (kept Batch, rest *Lease) {
	isWanted := make([]bool, len(batch.Messages))
	for i := range batch.Messages {
		if isWanted[i] = wanted(&batch.Messages[i]); isWanted[i] {
			kept.Messages = append(kept.Messages, batch.Messages[i])
		}
	}
	leases := Group(s, batch.Lease, isWanted)
	if kept.Lease, rest = leases[true], leases[false]; kept.Lease == nil {
		kept.Messages = nil
	}
	s.SetAside(rest)
	return kept, rest
}

func (s *Subscriber) oldestReceipt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.oldestLease()
}

func (s *Subscriber) oldestLease() (oldest time.Time) {
	for l := range s.kept {
		if oldest.IsZero() || l.received.Before(oldest) {
			oldest = l.received
		}
	}
	return oldest
}

// A Census counts the messages whose leases a subscriber keeps.
type Census struct {
	// Live are not settled, and Acking wait for the answer to their ack.
	Live, Acking int
	// Buffered are those of Live that the reader has not taken. LastTaken is when its latest batch was received.
	Buffered  int
	LastTaken time.Time
	// These are when the oldest was received: of all, of those that the reader has not taken, and of Acking.
	First, FirstBuffered, FirstAcking time.Time
}

// Census may be called from any goroutine.
func (s *Subscriber) Census() (c Census) {
	s.mu.Lock()
	defer s.mu.Unlock()
	keepOldest := func(oldest *time.Time, l *Lease) {
		if oldest.IsZero() || l.received.Before(*oldest) {
			*oldest = l.received
		}
	}
	for l := range s.leases {
		c.Live += len(l.deliveries)
		keepOldest(&c.First, l)
	}
	for l := range s.acking {
		c.Acking += len(l.deliveries)
		keepOldest(&c.First, l)
		keepOldest(&c.FirstAcking, l)
	}
	for _, batch := range s.buffer {
		c.Buffered += len(batch.Lease.deliveries)
		keepOldest(&c.FirstBuffered, batch.Lease)
	}
	c.LastTaken = s.lastTaken
	return c
}
