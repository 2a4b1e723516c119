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
	// Postpone, if set, gives each hold a second time once its first has been passed.
	// The first then shows only that a step with timers of processing time has got the messages.
	Postpone func(mtime.Time) mtime.Time

	mu    sync.Mutex
	waits []*Wait
}

// A Wait is the messages of one turn and one subscription that are due at the same time.
type Wait struct {
	Due   mtime.Time
	Since time.Time
	From  *subscriber.Subscriber
	Load

	hold      *Hold
	postponed bool
}

type due struct {
	at mtime.Time
	span
}

// DueAt has the current message wait for the watermark to pass a time, under the [WatermarkRule].
func (t *Turn) DueAt(at mtime.Time) {
	if t.rule != WatermarkRule {
		return
	}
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
	waits := map[key]*Wait{}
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
	}
}

// WrittenThrough releases the holds whose time the watermark of every write has passed.
func (d *Dues) WrittenThrough(t mtime.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var passed []*Hold
	d.waits = slices.DeleteFunc(d.waits, func(w *Wait) bool {
		if w.Due <= t && d.Postpone != nil && !w.postponed {
			w.Due, w.postponed = d.Postpone(w.Due), true
		}
		if w.Due <= t {
			passed = append(passed, w.hold)
		}
		return w.Due <= t
	})
	Release(passed...)
}

// All yields the waits, under a lock.
func (d *Dues) All(yield func(*Wait) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	slices.Values(d.waits)(yield)
}
