package acks

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/read/inhand"
)

// A Ledger has the tickets of one subscriber. Set its exported fields before it
// is used. Only the goroutine that reads may issue tickets, or start over.
type Ledger struct {
	From *subscriber.Subscriber
	// Duplicates, if set, remembers IDs so that duplicates can be left out.
	Duplicates *dedupe.Memory
	// Note, if set, is where steps say which messages they are working on.
	Note *inhand.Note
	// OnProgress and OnFail, if set, are called at each ack and failure, and must not
	// block. An ack does not count as progress while an earlier publish is unanswered,
	// since that publish may fail in every attempt.
	OnProgress, OnFail func()

	// calls has the Call holds that may still be open.
	calls []*Hold
	// putOff are the leases of [Ledger.PutOff].
	putOff []*subscriber.Lease

	mu      sync.Mutex
	tickets []*Ticket // In the order of their messages.
	read    int64
	ordered bool
	failed  bool
	overdue int // This ledger's share of the gauge of overdue bundles.
}

// Issue puts a batch on a new ticket, with one hold on all of it.
func (l *Ledger) Issue(batch subscriber.Batch, reason Reason) (*Ticket, *Hold) {
	t := l.newTicket()
	hold := t.Hold(reason)
	l.enter(t, batch)
	return t, hold
}

// Refuse hands back a batch that has no ticket, and nothing else.
func (l *Ledger) Refuse(batch subscriber.Batch) { l.From.Nack(batch.Lease) }

// PutOff returns the messages of a batch that are wanted now. Of the rest it keeps only the leases, until [Ledger.RefusePutOff].
func (l *Ledger) PutOff(batch subscriber.Batch, wanted func(*connector.Message) bool) subscriber.Batch {
	batch, rest := l.From.Divide(batch, wanted)
	if rest != nil {
		l.putOff = append(l.putOff, rest)
	}
	return batch
}

// RefusePutOff hands back what was put off, and reports whether there was any.
func (l *Ledger) RefusePutOff() (refused bool) {
	if refused = len(l.putOff) > 0; refused {
		l.From.Nack(l.putOff...)
		l.putOff = nil
	}
	return refused
}

func (l *Ledger) newTicket() *Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &Ticket{ledger: l, first: l.read, issued: time.Now(), handedBack: l.failed}
	l.tickets = append(l.tickets, t)
	return t
}

// enter adds a batch to t, which is the latest ticket and is held.
func (l *Ledger) enter(t *Ticket, batch subscriber.Batch) Load {
	size, ordered := Load{len(batch.Messages), batch.Bytes()}, l.From.Ordered()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.read, l.ordered = l.read+int64(size.Messages), l.ordered || ordered
	if t.add(batch, size, ordered); t.handedBack {
		l.handBack([]*Ticket{t}, !l.From.Retains())
	}
	return size
}

// IsDuplicate reports whether the ID of m, the message at a position of t, has been
// seen. A duplicate's ack waits for its first copy's, since the two may be one
// message, delivered twice.
func (t *Ticket) IsDuplicate(position int, m *connector.Message, now time.Time) bool {
	l := t.ledger
	if l.Duplicates == nil {
		return false
	}
	first, seen := l.Duplicates.Seen(m, t.first+int64(position), now)
	if !seen {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	next, _ := slices.BinarySearchFunc(l.tickets, first+1, func(t *Ticket, n int64) int { return cmp.Compare(t.first, n) })
	if next == 0 {
		return true
	}
	original := l.tickets[next-1]
	if at := int(first - original.first); original == t || at < original.size.Messages && !original.isAcked(at) {
		if t.tellApart(position + 1); t.originals == nil {
			t.originals = map[int]span{}
		}
		t.originals[position] = span{original, at, at + 1}
		if !slices.Contains(original.duplicates, t) {
			original.duplicates = append(original.duplicates, t)
		}
	}
	return true
}

// settle acks the messages that nothing holds any more.
func (l *Ledger) settle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A ticket is reviewed when it has changed. On an ordered subscription, so is every
	// ticket up to the last that could ack: that shows which keys wait, and an ack may
	// free later messages of its key.
	inOrder, waiting := 0, map[uint64]bool{}
	for i := 0; l.ordered && i < len(l.tickets); i++ {
		if t := l.tickets[i]; len(t.pieces) > 0 && t.sharedFate() == ack {
			inOrder = i + 1
		}
	}
	var safe []*subscriber.Lease
	var acked []*Ticket
	behindPublish, progressed := false, false
	for i, t := range l.tickets {
		if behindPublish = behindPublish || t.shared[Publish] > 0; i >= inOrder && !t.changed || len(t.pieces) == 0 {
			continue
		}
		leases := t.review(waiting)
		if t.changed = false; len(leases) == 0 {
			continue
		}
		safe, acked = append(safe, leases...), append(acked, t)
		t.unanswered++
		progressed = progressed || !behindPublish
		for _, later := range t.duplicates {
			later.changed = true
		}
	}
	if len(safe) == 0 {
		l.dropEnded() // The last message of a ticket may have been refused.
		return
	}
	l.From.Ack(func() { l.answered(acked) }, safe...)
	if progressed && l.OnProgress != nil {
		l.OnProgress()
	}
}

func (l *Ledger) answered(tickets []*Ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range tickets {
		t.unanswered--
	}
	l.dropEnded()
}

func (l *Ledger) dropEnded() {
	l.tickets = slices.DeleteFunc(l.tickets, func(t *Ticket) bool {
		ended := len(t.pieces) == 0 && t.unanswered == 0 && t.size.Messages > 0
		if ended {
			t.originals, t.duplicates = nil, nil // Or each ticket could keep all earlier ones in memory.
		}
		return ended
	})
}

// failFrom hands back t and every later ticket, also those still to come before [Ledger.StartOver].
// A subscriber that retains its messages keeps their leases, since it will be read again from memory.
func (l *Ledger) failFrom(t *Ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.tickets, t)
	if i < 0 || t.handedBack {
		return
	}
	l.failed = true
	l.handBack(l.tickets[i:], !l.From.Retains())
	if l.OnFail != nil {
		l.OnFail()
	}
}

// handBack ends tickets without an ack. Unless nack is set, their leases are left to
// the subscriber.
func (l *Ledger) handBack(tickets []*Ticket, nack bool) {
	var leases []*subscriber.Lease
	for _, t := range tickets {
		for _, p := range t.pieces {
			leases = append(leases, p.lease)
		}
		t.pieces, t.handedBack = nil, true
	}
	if nack {
		l.From.StartOver(leases...)
	}
	l.dropEnded()
}

// Failed reports whether a hold has failed. Whatever is read is then handed back, until [Ledger.StartOver].
func (l *Ledger) Failed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failed
}

// StartOver hands back all that is not acked. Those messages will not be taken
// for duplicates when they come again.
func (l *Ledger) StartOver() {
	if l.calls = nil; l.Duplicates != nil {
		l.Duplicates.Forget()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handBack(l.tickets, true)
	l.failed = false
}

// Close ends every ticket, once the subscriber has closed or has another reader.
func (l *Ledger) Close() {
	l.mu.Lock()
	l.failed = true
	l.handBack(l.tickets, false)
	l.mu.Unlock()
	l.Overdue() // This clears the ledger's share of the gauge.
}
