package subscriber

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/beampubsub/beampubsub/connector"
)

// maxRetainedBytes bounds the retained messages. Rewind hands back a message
// that did not fit.
const maxRetainedBytes = 256 << 20

// retained keeps a copy of each message that was taken and is not yet settled,
// since its reader may have changed the original. It is guarded by the subscriber's lock.
type retained struct {
	byAckID      map[string]retainedMessage // nil unless copies are kept
	bytes, taken int
}

type retainedMessage struct {
	connector.Message
	nth int
}

func clone(m connector.Message) connector.Message {
	m.Data, m.Attributes = bytes.Clone(m.Data), maps.Clone(m.Attributes)
	return m
}

// weight is roughly the memory that a retained message takes.
func weight(m *connector.Message) int { return len(m.Data) + 400 + 100*len(m.Attributes) }

func (r *retained) add(batch Batch) {
	for i := 0; r.byAckID != nil && i < len(batch.Messages) && r.bytes < maxRetainedBytes; i++ {
		ackID := batch.Lease.deliveries[i].ackID
		if _, known := r.byAckID[ackID]; !known {
			r.taken, r.bytes = r.taken+1, r.bytes+weight(&batch.Messages[i])
			r.byAckID[ackID] = retainedMessage{clone(batch.Messages[i]), r.taken}
		}
	}
}

func (r *retained) drop(l *Lease) {
	for i := 0; len(r.byAckID) > 0 && i < len(l.deliveries); i++ {
		if m, ok := r.byAckID[l.deliveries[i].ackID]; ok {
			r.bytes -= weight(&m.Message)
			delete(r.byAckID, l.deliveries[i].ackID)
		}
	}
}

// Retain makes the subscriber keep a copy of what is taken from now on, for [Subscriber.Rewind].
func (s *Subscriber) Retain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retained.begin()
}

func (r *retained) begin() {
	if r.byAckID == nil {
		r.byAckID = map[string]retainedMessage{}
	}
}

// Retains reports whether the subscriber keeps copies.
func (s *Subscriber) Retains() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.retained.byAckID != nil
}

// Usable reports whether the subscriber has neither failed nor stopped.
func (s *Subscriber) Usable() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure == nil && !s.stopped
}

// Rewind makes all that was taken and not settled the next to be read again, in
// its first order. Unlike StartOver it uses up no delivery attempt. The leases
// that the reader had are void.
func (s *Subscriber) Rewind() {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := maps.Clone(s.leases)
	for _, batch := range s.buffer {
		delete(taken, batch.Lease)
	}
	var again []Batch
	for l := range taken {
		again = append(again, s.retake(l)...)
	}
	nth := func(b Batch) int { return s.retained.byAckID[b.Lease.deliveries[0].ackID].nth }
	slices.SortFunc(again, func(a, b Batch) int { return cmp.Compare(nth(a), nth(b)) })
	for _, batch := range again {
		s.buffered += batch.memory()
	}
	s.buffer = append(again, s.buffer...)
}

// retake replaces a lease by a batch for each run of messages that were taken
// one after the other. It hands back those of which there is no copy.
func (s *Subscriber) retake(l *Lease) (batches []Batch) {
	var lost []delivery
	for rest := l.deliveries; len(rest) > 0; {
		var run []connector.Message
		for first := s.retained.byAckID[rest[0].ackID].nth; first > 0 && len(run) < len(rest); {
			m := s.retained.byAckID[rest[len(run)].ackID]
			if m.nth != first+len(run) {
				break
			}
			run = append(run, clone(m.Message))
		}
		if len(run) == 0 {
			lost, rest = append(lost, rest[0]), rest[1:]
			continue
		}
		batches = append(batches, Batch{run, s.carve(l, slices.Clone(rest[:len(run)]))})
		l.deliveries, rest = l.deliveries[len(run):], rest[len(run):] // Only its length matters to the next carve.
	}
	l.deliveries = lost
	s.letGo(nack, l)
	return batches
}
