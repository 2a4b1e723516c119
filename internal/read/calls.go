package read

import (
	"cmp"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// This file has what a turn does about its steps' calls, such as those of
// process.Map, which may outlast the turn.

const (
	// slowCall is how long a call's message stays in flow control. Slower calls are set
	// aside, up to a second flow-control limit's worth.
	slowCall = 2 * time.Second
	// windowsPatience is how long a window that could close waits for a call.
	windowsPatience = 10 * time.Second
)

func (t *turn) openCalls() (n int, oldest mtime.Time) {
	oldest = mtime.MaxTimestamp
	for _, f := range t.feeds {
		calls, at := f.ledger.OpenCalls()
		n, oldest = n+calls, min(oldest, at)
	}
	return n, oldest
}

func (t *turn) emitFinishedCalls() (end acks.TurnEnd, err error) {
	switch {
	case t.draining():
		end = acks.Stopping
	case t.starved():
		end = acks.Starved
	}
	if err = t.tickets.EmitFinishedCalls(end); err != nil {
		err = stepsOwn(err)
	}
	return end, err
}

// stepsOwn takes the mark of [worker.Fail] off a later step's error. Marked a second
// time, the error would no longer say whether a restart can help.
func stepsOwn(err error) error { return cmp.Or(worker.FailureIn(err.Error()), err) }

// passSlowCalls keeps the messages whose calls take long from holding up other
// messages, and windows.
func (t *turn) passSlowCalls() {
	for _, f := range t.feeds {
		f.ledger.SetAsideCalls(time.Now().Add(-slowCall), acks.Load{Messages: t.MaxMessages, Bytes: t.MaxBytes})
		f.ledger.Withdraw(t.clock.Closed(), windowsPatience, func(m *connector.Message) bool { return t.clock.Withdraw(f.clock, m) })
	}
}

func (t *turn) readmit(from *acks.Ledger, m *connector.Message) acks.Readmission {
	f := t.feeds[slices.IndexFunc(t.feeds, func(f *feed) bool { return f.ledger == from })]
	place := t.clock.Readmit(f.clock, m)
	return acks.Readmission{Pane: place.Pane, Until: place.Until, Due: place.Due, Counted: place.Repeat}
}
