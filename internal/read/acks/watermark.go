package acks

import (
	"slices"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/client/subscriber"
)

// Dues has a read's Watermark holds, until the watermark of every write passes their times.
type Dues struct {
	// Postpone, if set, gives each hold a second due time once its first has been
	// passed. Passing the first then shows only that a step with timers of processing
	// time has got the messages.
	Postpone func(mtime.Time) mtime.Time
	// Record, if set, is given each time that the writes have passed, before the acks
	// that wait for that time are sent.
	Record func(mtime.Time)

	mu    sync.Mutex
	waits []*Wait
	// released are the waits whose acks may not all have been answered.
	released []*Wait
}

// A Wait is the messages of one turn and one subscription that are due at the same time.
type Wait struct {
	Due   mtime.Time
	Since time.Time
	From  *subscriber.Subscriber
	Load
	// Kept is their share of the bytes that their bundle gave the runner.
	Kept int

	hold      *Hold
	postponed bool
}

type due struct {
	at mtime.Time
	span
}

// DueAt has the current message wait for the watermark to pass a time, under the [WatermarkRule].
func (t *Turn) DueAt(at mtime.Time) {
	if last := len(t.dues) - 1; last >= 0 && t.dues[last].at == at && t.dues[last].runsInto(t.current) {
		t.dues[last].to = t.current.to
	} else {
		t.dues = append(t.dues, due{at, t.current})
	}
}

// AllDueAt is DueAt for all the messages of the bundle, those of finished calls too.
func (t *Turn) AllDueAt(at mtime.Time) {
	for _, s := range t.commit.spans {
		t.dues = append(t.dues, due{at, s})
	}
}

// Add takes the Watermark holds of a turn that has emitted its last message.
func (d *Dues) Add(t *Turn) {
	type key struct {
		*Ledger
		mtime.Time
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	waits, messages := map[key]*Wait{}, 0
	t.running.OnEnd(func(bool) {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, w := range waits {
			w.Kept = t.running.Sent * w.Messages / messages
		}
	})
	for _, due := range t.dues {
		size, n := due.ticket.size, due.to-due.from
		if due.to == whole || n == size.Messages {
			due.to, n = whole, size.Messages
		}
		k := key{due.ticket.ledger, due.at}
		if waits[k] == nil {
			waits[k] = &Wait{Due: due.at, Since: time.Now(), From: k.From, hold: newHold(Watermark)}
			d.waits = append(d.waits, waits[k])
		}
		waits[k].hold.extend(due.span)
		waits[k].Add(Load{n, size.Bytes * n / size.Messages})
		messages += n
	}
}

// WrittenThrough releases the holds whose time the watermark of every write has passed.
func (d *Dues) WrittenThrough(t mtime.Time) {
	if d.Record != nil {
		d.Record(t)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var passed []*Hold
	d.waits = slices.DeleteFunc(d.waits, func(w *Wait) bool {
		if w.Due <= t && d.Postpone != nil && !w.postponed {
			w.Due, w.postponed = d.Postpone(w.Due), true
		}
		if w.Due <= t {
			if passed = append(passed, w.hold); d.Record != nil {
				d.released = append(d.released, w)
			}
		}
		return w.Due <= t
	})
	Release(passed...)
}

// Unanswered returns the earliest due time of a message whose ack the service has not answered.
func (d *Dues) Unanswered() mtime.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.released = slices.DeleteFunc(d.released, func(w *Wait) bool {
		w.hold.spans = slices.DeleteFunc(w.hold.spans, span.answered)
		return len(w.hold.spans) == 0
	})
	earliest := mtime.MaxTimestamp
	for _, w := range slices.Concat(d.waits, d.released) {
		earliest = min(earliest, w.Due)
	}
	return earliest
}

func (s span) answered() bool {
	t := s.ticket
	t.ledger.mu.Lock()
	defer t.ledger.mu.Unlock()
	if s.to == whole {
		s.to = t.size.Messages
	}
	for s.from < s.to && t.isAcked(s.from) {
		s.from++
	}
	return s.from == s.to && t.unanswered == 0 && !t.handedBack
}

// All yields the waits, under a lock.
func (d *Dues) All(yield func(*Wait) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	slices.Values(d.waits)(yield)
}
