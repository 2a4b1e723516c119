package acks

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/read/inhand"
)

// A Step says how a step that is fused with a read may keep an element for a later
// bundle. Package ackplan works it out. The zero value is the most careful guess.
type Step struct {
	// Traced says that each of the step's elements is made from the message that is
	// being emitted, and no other.
	Traced bool `json:",omitempty"`
	// Apart says that no shuffle follows the step, so the watermark need not wait for
	// it. Sole says that every way to a shuffle leads through the step, so a message
	// that waits there is in no window yet.
	Apart bool `json:",omitempty"`
	Sole  bool `json:",omitempty"`
	// Retriable says that the step is a user's, and keeps nothing for the bundle's end,
	// so its error concerns one element.
	Retriable bool `json:",omitempty"`
}

// Step returns what the plan says of the step with a transform ID.
func (b *Bundle) Step(id string) Step {
	if b.turn == nil {
		return Step{}
	}
	return b.turn.Steps[id]
}

// InTurn reports whether the read's turn goes on. Only then may a held call be finished.
func (b *Bundle) InTurn() bool { return b.turn != nil }

type order struct{ unordered atomic.Bool }

// NoteOrder tells [IsOrdered] in this process whether a subscription is ordered.
func NoteOrder(b *worker.Bundle, subscription string, ordered bool) {
	worker.Lasted[order](b, subscription).unordered.Store(!ordered)
}

// IsOrdered reports whether m has an ordering key, unless its subscription is known
// to be unordered.
func IsOrdered(b *worker.Bundle, m *connector.Message) bool {
	return m.OrderingKey != "" && !worker.Lasted[order](b, m.Subscription).unordered.Load()
}

// Origin is a message that is being emitted.
type Origin struct {
	// Message is nil if there is none.
	Message *connector.Message
	// Data is the data of the latest element emitted for Message, if that element is a
	// message too.
	Data []byte
	// Nth numbers that element, from 1, among those that the read or the step has
	// emitted in this bundle.
	Nth int

	span span
	at   mtime.Time
	// firstCall is the hold of the first element that was made from Message. divided
	// says that several elements were.
	firstCall *Hold
	divided   bool
}

// Note returns the note of the message's subscription, or nil.
func (o *Origin) Note() *inhand.Note {
	if o.Message == nil || o.span.ticket == nil {
		return nil
	}
	return o.span.ticket.ledger.Note
}

// call is what a Call hold keeps of its origin.
type call struct {
	message *connector.Message
	// at is the time at which the call holds the watermark, unless its message is withdrawn.
	at                       mtime.Time
	blockingSince            time.Time
	divided, sole, withdrawn bool
}

// HoldForCall holds the origin of the nth element that a step has got in this bundle, so that its call
// may end in a later one. End the hold with [Bundle.FinishCall].
//
// It returns nil if a step in between may have merged other messages into the
// element, whose acks would not wait. Where the plan cannot tell, the element must
// be a message with the origin's ID. It must also share the origin's data, or the
// step must have got one element for each that was emitted.
func (b *Bundle) HoldForCall(step Step, element any, nth int) *Hold {
	o := &b.Emitting
	if o.span.ticket == nil || o.Message == nil {
		return nil
	}
	if !step.Traced && !o.passedAs(element, nth) {
		return nil
	}
	h, l := newHold(Call, o.span), o.span.ticket.ledger
	h.call, l.calls = call{message: o.Message, at: o.at, divided: o.divided, sole: step.Sole}, append(l.calls, h)
	switch {
	case step.Apart:
		h.at = mtime.MaxTimestamp
	case o.firstCall == nil:
		o.firstCall = h
	default:
		h.divided, o.firstCall.divided = true, true
	}
	return h
}

// passedAs reports whether a step's nth element shows by itself that it is made from o alone.
func (o *Origin) passedAs(element any, nth int) bool {
	m, isMessage := element.(connector.Message)
	sameData := len(m.Data) == len(o.Data) && (len(m.Data) == 0 || &m.Data[0] == &o.Data[0])
	return isMessage && m.ID == o.Message.ID && (sameData || nth == o.Nth)
}

// OpenCalls returns how many Call holds are open, and the earliest time at which
// one holds the watermark. It is for the goroutine that reads.
func (l *Ledger) OpenCalls() (n int, oldest mtime.Time) {
	l.calls = slices.DeleteFunc(l.calls, func(h *Hold) bool { return h.ended.Load() })
	oldest = mtime.MaxTimestamp
	for _, h := range l.calls {
		if !h.withdrawn {
			oldest = min(oldest, h.at)
		}
	}
	return len(l.calls), oldest
}

// SetAsideCalls takes out of flow control the calls whose messages were read before a time, as far as room
// allows. While a message is in flow control, its subscription is not idle, and no window closes without traffic.
func (l *Ledger) SetAsideCalls(readBefore time.Time, room Load) {
	changed := false
	for _, h := range l.calls {
		if h.ended.Load() || !h.spans[0].ticket.issued.Before(readBefore) {
			continue
		}
		if room.Add(Load{-1, -len(h.message.Data)}); room.Messages < 0 || room.Bytes < 0 {
			break
		}
		if h.reason == Call {
			h.spans[0].ticket.count(h.spans[0], SlowCall, +1)
			h.count(-1)
			h.reason, changed = SlowCall, true
		}
	}
	if changed {
		l.settle()
	}
}

// Withdraw offers takeOut each message whose call has held the watermark behind
// closed for longer than patience, if nothing made from the message has got past
// that call. A message that takeOut accepts no longer holds the watermark.
func (l *Ledger) Withdraw(closed mtime.Time, patience time.Duration, takeOut func(*connector.Message) bool) {
	for _, h := range l.calls {
		switch {
		case !h.sole || h.divided || h.withdrawn || h.at >= closed || h.ended.Load():
		case h.blockingSince.IsZero():
			h.blockingSince = time.Now()
		case time.Since(h.blockingSince) >= patience:
			h.withdrawn = takeOut(h.message)
			h.sole = h.withdrawn // So that a message that takeOut refuses is not offered again.
		}
	}
}

// A Readmission is the new place of a message that was withdrawn.
type Readmission struct {
	Pane       typex.PaneInfo
	Until, Due mtime.Time
	// Counted says that a later delivery of the message has been counted meanwhile.
	Counted bool
}

// EmitCall makes m the origin of what is emitted next, in a pane that it may change. h is
// nil for a call within the bundle. It reports false if the result must not be emitted.
func (b *Bundle) EmitCall(m *connector.Message, h *Hold, pane *typex.PaneInfo) (wanted bool) {
	if b.Emitting = (Origin{Message: m}); h == nil {
		return true
	}
	b.Emitting.span, b.Emitting.at, b.Emitting.divided = h.spans[0], h.at, h.divided
	if !h.withdrawn {
		return true
	}
	place := b.turn.Readmit(h.spans[0].ticket.ledger, h.message)
	b.turn.dues = append(b.turn.dues, due{place.Due, h.spans[0]})
	*pane, b.Emitting.at = place.Pane, place.Until
	return !place.Counted
}

// FinishCall ends the hold of a call whose result has been emitted. From now on its
// message waits for this bundle's commit.
func (b *Bundle) FinishCall(h *Hold) {
	if s := h.spans[0]; !slices.Contains(b.tickets, s.ticket) {
		b.commit.extend(s)
	}
	h.ended.Store(true)
	h.count(-1) // The commit holds the message, so there is nothing to settle.
}

// RefuseCall is FinishCall for a message that is to be handed back, and no other
// with it. The message must have no duplicates, and no ordering key that the
// subscription follows.
func (b *Bundle) RefuseCall(h *Hold) {
	s := h.spans[0]
	b.FinishCall(h)
	s.ticket.ledger.mu.Lock()
	defer s.ticket.ledger.mu.Unlock()
	s.ticket.messages[s.from].refused = true
}

// TurnEnd says how long a step should wait for its calls.
type TurnEnd int

// The ends of a turn.
const (
	MoreToRead TurnEnd = iota // Do not wait.
	Starved                   // Nothing comes until some are acked: wait a little.
	Stopping                  // Finish what has begun. The rest is handed back.
)

// OnTurnEnd is for the StartBundle of a step that makes calls. At the end of
// each turn, emitFinished must emit the results that it has.
func (b *Bundle) OnTurnEnd(emitFinished func(TurnEnd) error) {
	b.callers = append(b.callers, emitFinished)
}

// EmitFinishedCalls is for the read, at the end of a turn.
func (b *Bundle) EmitFinishedCalls(end TurnEnd) error {
	b.Emitting = Origin{}
	// Beam starts a bundle in the last step first.
	for _, emitFinished := range slices.Backward(b.callers) {
		if err := emitFinished(end); err != nil {
			return err
		}
	}
	return nil
}
