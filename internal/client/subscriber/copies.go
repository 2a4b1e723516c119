package subscriber

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// A message comes again if its lease runs out, as when the process is frozen. A
// copy of a message that is still leased here is not given to the reader. Its ack
// ID is kept, and is extended and settled together with that of the original.
//
// Most messages must not pay for a map, so the search is narrowed twice:
//
//   - Only watched leases can have copies: those that are set aside or have needed an
//     extension, and all of them after a lapse in which any may have run out.
//   - Watched leases are indexed only once a message comes that was published no
//     later than one of theirs, since no other can be a copy.

const (
	// lapseAfter is the gap in hearing from the service that can cost a lease.
	lapseAfter = extendEarly - time.Second
	// copiesWithin is how long after a lapse, or a message that might have been a
	// copy, more are expected.
	copiesWithin = 30 * time.Second
	// maxCopies bounds the ack IDs that a message gathers. Only the latest is sure
	// to work, but two streams can bring them out of order.
	maxCopies = 2
)

// identity tells messages apart. The publish time makes a false match of the
// hash negligible, and covers an emulator that restarts and uses its IDs again.
// The zero value matches nothing.
type identity struct {
	idHash    uint64
	published int64 // Unix nanoseconds
}

var idSeed = maphash.MakeSeed()

func identify(id string, published time.Time) identity {
	if id == "" {
		return identity{}
	}
	return identity{maphash.String(idSeed, id) | 1, published.UnixNano()}
}

// delivery is what is kept of a received message.
type delivery struct {
	ackID string
	identity
}

// laterCopy is a delivery that was not given to the reader.
type laterCopy struct {
	ackID   string
	stream  *stream
	load    load
	settled bool
}

// copies is guarded by the subscriber's lock.
type copies struct {
	// newest is the latest publish time that was ever in a watched lease.
	newest int64
	// index has the identities in the live, watched leases, or is nil.
	index                map[uint64]int64
	indexUsed, lastLapse time.Time
	byOriginal           map[identity][]laterCopy
	warned               bool
}

func (c *copies) watch(l *Lease) {
	if !l.watched {
		l.watched = true
		c.remember(l)
	}
}

func (c *copies) remember(l *Lease) {
	for _, d := range l.deliveries {
		if d.idHash != 0 {
			c.newest = max(c.newest, d.published)
			if c.index != nil {
				c.index[d.idHash] = d.published
			}
		}
	}
}

// noteLapse records that any lease may have run out, even that of a message yet
// to be read from the connection. The time that was lost does not count as
// quiet.
func (s *Subscriber) noteLapse(now time.Time) {
	s.copies.lastLapse, s.quietSince = now, now
	s.lost.Store(true) // The service accepts the ack of a lease that has run out, and may still deliver the message.
	for l := range s.kept {
		s.copies.watch(l)
	}
}

// noteFreeze sees from the missing ticks that the process has stood still.
func (s *Subscriber) noteFreeze(now time.Time) {
	if now.Sub(s.lastTick) >= lapseAfter {
		s.lastTick = now
		s.noteLapse(now)
	}
}

func (c *copies) afterLapse(now time.Time) bool { return now.Sub(c.lastLapse) < copiesWithin }

// dropIndex frees an index that has not been needed for a while.
func (c *copies) dropIndex(now time.Time) {
	if now.Sub(c.indexUsed) >= copiesWithin {
		c.index = nil
	}
}

func (s *Subscriber) isCopy(message identity, now time.Time) bool {
	c := &s.copies
	if message.idHash == 0 || message.published > c.newest {
		return false
	}
	if c.indexUsed = now; c.index == nil {
		c.index = map[uint64]int64{}
		for l := range s.kept {
			if l.watched {
				c.remember(l)
			}
		}
	}
	published, found := c.index[message.idHash]
	return found && published == message.published
}

// removeCopies takes the copies out of a response, and joins them to their originals.
func (st *stream) removeCopies(r *response, now time.Time) {
	s := st.slot.s
	var joined []string
	kept := 0
	for i := range r.deliveries {
		d, m := &r.deliveries[i], &r.messages[i]
		if s.properties.ordered && m.OrderingKey != "" {
			// The service repeats a key's messages as a run, so none counts as a
			// copy. With some left out, the reader would end on an old message and
			// not on the latest.
			d.identity = identity{}
		}
		if s.isCopy(d.identity, now) {
			share := load{1, len(m.Data), len(m.Data) + len(d.ackID)}
			r.bytes, r.wire = r.bytes-share.bytes, r.wire-share.wire
			joined = append(joined, d.ackID)
			s.join(d.identity, laterCopy{strings.Clone(d.ackID), st, share, false})
			continue
		}
		if kept < i {
			r.deliveries[kept], r.messages[kept] = *d, *m
		}
		kept++
	}
	if len(joined) == 0 {
		return
	}
	clear(r.messages[kept:])
	r.deliveries, r.messages = r.deliveries[:kept], r.messages[:kept]
	s.metrics.Rejoined.Add(float64(len(joined)))
	s.metrics.HeldMessages.Add(float64(len(joined)))
	// The copies' lease must last until their originals are next extended, which
	// extends the copies too.
	extension, _ := s.nextExtension(now, now.Sub(s.oldestLease()))
	s.calls.send(call{verb: extend, ackIDs: joined, extension: extension})
	if !s.copies.warned {
		s.copies.warned = true
		// A goroutine logs, since the caller holds the subscriber's lock.
		go logs.Warn("messages that are still held were delivered again, as after a pause of the process or the network; they are not read twice",
			"subscription", s.config.Subscription)
	}
}

// join keeps a copy with its original. The copy counts against its stream as a
// message that is set aside does.
func (s *Subscriber) join(original identity, latest laterCopy) {
	c := &s.copies
	if c.byOriginal == nil {
		c.byOriginal = map[identity][]laterCopy{}
	}
	all := c.byOriginal[original]
	if len(all) == maxCopies {
		s.dropCopy(all[0])
		s.metrics.Expired.Inc()
		s.spans.LetGo(tracing.Expired, all[0].ackID)
		all = slices.Delete(all, 0, 1)
	}
	c.byOriginal[original] = append(all, latest)
	latest.stream.unsettled.add(latest.load)
	latest.stream.setAside.add(latest.load)
}

func (s *Subscriber) dropCopy(c laterCopy) {
	c.stream.unsettled.sub(c.load)
	c.stream.setAside.sub(c.load)
	s.metrics.HeldMessages.Dec()
}

// appendAckIDs appends the ack IDs of a lease's messages and of their copies.
func (s *Subscriber) appendAckIDs(ackIDs []string, l *Lease) []string {
	ackIDs = slices.Grow(ackIDs, len(l.deliveries))
	for _, d := range l.deliveries {
		ackIDs = append(ackIDs, d.ackID)
		if len(s.copies.byOriginal) > 0 && l.watched {
			for _, c := range s.copies.byOriginal[d.identity] {
				ackIDs = append(ackIDs, c.ackID)
			}
		}
	}
	return ackIDs
}

// appendUnsettled appends the ack IDs of a lease's copies, each only once: two leases can have the same message.
func (c *copies) appendUnsettled(ackIDs []string, l *Lease) []string {
	for i := 0; len(c.byOriginal) > 0 && l.watched && i < len(l.deliveries); i++ {
		all := c.byOriginal[l.deliveries[i].identity]
		for j := range all {
			if !all[j].settled {
				all[j].settled, ackIDs = true, append(ackIDs, all[j].ackID)
			}
		}
	}
	return ackIDs
}

func (s *Subscriber) unwatch(l *Lease) {
	c := &s.copies
	if !l.watched || c.index == nil && c.byOriginal == nil {
		return
	}
	for _, d := range l.deliveries {
		delete(c.index, d.idHash)
		for _, later := range c.byOriginal[d.identity] {
			s.dropCopy(later)
		}
		delete(c.byOriginal, d.identity)
	}
	if len(c.byOriginal) == 0 {
		c.byOriginal = nil // A map does not shrink.
	}
}
