package acks

import (
	"time"

	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// commitPatience is how long a message waits for a checkpoint before it is overdue.
// It spans several checkpoint intervals.
const commitPatience = time.Minute

// Held returns how many messages are held for a reason. A message with two such
// holds of its own counts twice.
func (l *Ledger) Held(reason Reason) (messages int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range l.tickets {
		messages += t.held(reason)
	}
	return messages
}

func (t *Ticket) held(reason Reason) int {
	switch {
	case t.shared[reason] > 0:
		return t.unsettled()
	case t.handedBack:
		return 0
	default:
		return int(t.single[reason])
	}
}

func (t *Ticket) unsettled() (messages int) {
	for _, p := range t.pieces {
		messages += p.n
	}
	return messages
}

// Overdue returns how many messages have waited too long for a checkpoint. It
// updates the gauge of overdue bundles, and warns when the first is overdue.
func (l *Ledger) Overdue() (messages int) {
	l.mu.Lock()
	before, since := l.overdue, time.Now().Add(-commitPatience)
	l.overdue = 0
	for _, t := range l.tickets {
		if t.shared[Checkpoint] > 0 && !t.handedBack && t.issued.Before(since) {
			l.overdue, messages = l.overdue+1, messages+t.size.Messages
		}
	}
	metrics.ForSource(l.From.Name()).OverdueBundles.Add(float64(l.overdue - before))
	l.mu.Unlock()
	if before == 0 && messages > 0 {
		logs.Warn("the runner is not finalizing bundles, so nothing is acked and reading will stall: on Flink, turn checkpoints on and see that they complete",
			"subscription", l.From.Name(), "waited", commitPatience)
	}
	return messages
}
