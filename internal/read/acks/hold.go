package acks

import (
	"slices"
	"sync/atomic"
)

// A Reason says what a hold waits for.
type Reason int

// While a message is held for one of the first four reasons, its data or what is
// made from it is in memory, and so the message counts against flow control.
const (
	Commit     Reason = iota // The end of its bundle, and on Prism the commit that follows at once.
	Call                     // A call of process.Map or the retry of a step, and the emitting of its result.
	Publish                  // The answers to its bundle's publishes, and to their dead letters.
	Print                    // The writing of its line by the command.
	SlowCall                 // A Call that has taken long. See [Ledger.SetAsideCalls].
	Checkpoint               // A checkpoint that is sure to have its bundle's output.
	Watermark                // The watermark of every write passing the time at which it is due.
	File                     // An archive's open file becoming durable.
	Unwanted                 // Nothing: the command leaves it in the subscription.
	reasons
)

func (r Reason) inMemory() bool { return r < SlowCall }

// A span is some messages of a ticket, by their positions.
type span struct {
	ticket   *Ticket
	from, to int
}

// whole as the end of a span stands for all the ticket's messages, later ones too.
const whole = -1

// runsInto reports whether next begins where s ends.
func (s span) runsInto(next span) bool { return s.ticket == next.ticket && s.to == next.from }

// joined adds s to spans, as part of the last if it follows on.
func joined(spans []span, s span) []span {
	if last := len(spans) - 1; last >= 0 && spans[last].runsInto(s) {
		spans[last].to = s.to
		return spans
	}
	return append(spans, s)
}

// A Hold keeps some messages from being acked. Any goroutine may end it, without
// blocking, and only its first end counts.
type Hold struct {
	reason Reason
	ended  atomic.Bool
	spans  []span
	call   // Only a Call has one.
}

func newHold(reason Reason, spans ...span) *Hold {
	h := &Hold{reason: reason, spans: slices.Clone(spans)}
	h.count(+1)
	return h
}

// extend makes a hold that has not ended cover more messages.
func (h *Hold) extend(s span) {
	s.ticket.count(s, h.reason, +1)
	h.spans = joined(h.spans, s)
}

func (h *Hold) count(change int32) {
	for _, s := range h.spans {
		s.ticket.count(s, h.reason, change)
	}
}

// Release says that the work is safe.
func (h *Hold) Release() { Release(h) }

// Release releases several holds, so that their messages can be acked in one request.
func Release(holds ...*Hold) {
	var ledgers []*Ledger
	for _, h := range holds {
		if h.ended.Swap(true) {
			continue
		}
		h.count(-1)
		for _, s := range h.spans {
			if !slices.Contains(ledgers, s.ticket.ledger) {
				ledgers = append(ledgers, s.ticket.ledger)
			}
		}
	}
	for _, l := range ledgers {
		l.settle()
	}
}

// Fail says that the work will never be safe. Telling the job why is up to the caller.
func (h *Hold) Fail() {
	if h.ended.Swap(true) {
		return
	}
	for _, s := range h.spans {
		s.ticket.ledger.failFrom(s.ticket)
	}
}

// End releases the hold if its work is safe, and otherwise fails it.
func (h *Hold) End(safe bool) {
	if safe {
		h.Release()
	} else {
		h.Fail()
	}
}
