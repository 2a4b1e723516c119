package accumulator

import (
	"fmt"
	"slices"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// PoisonError fails a bundle that has no place for a message at fault.
type PoisonError struct {
	Topic   string
	Failure connector.Failure
}

func (e *PoisonError) Error() string {
	which := "a message"
	if id := e.Failure.Message.ID; id != "" {
		which = fmt.Sprintf("message %.64q", id)
	}
	return fmt.Sprintf("%s for topic %.300q is %s: %.1000s", which, e.Topic, e.Failure.Reason, e.Failure.Detail)
}

func tooManyRefusals(topic string, limit int, cause error) error {
	return errs.Permanent(fmt.Errorf("topic %s refused more than %d messages in a row, so the fault is likely its own (%.1000s): "+
		"check its schema and settings; if the messages are bad, raise sink.MaxRefusals, or set it to 0 for no limit",
		topic, limit, cause.Error()))
}

// fail refuses the bundle's further appends. What it has appended goes on.
func (b *Group) fail(err error) {
	if b.err == nil {
		b.err = err
		b.signal()
	}
}

func (b *Group) abandoned() bool { return b.calls.Err() != nil }

// abandon fails a bundle and gives up all its messages. It only cancels those
// in flight, which their senders release. The caller must dispatch afterwards.
func (a *Accumulator) abandon(b *Group, err error) {
	b.fail(err)
	if b.abandoned() {
		return
	}
	b.cancel()
	for _, l := range a.lanes {
		sending := l.inFlight > 0 && l.sender == b
		if !sending && !slices.ContainsFunc(l.queue, func(queued *batch) bool { return queued.bundle == b }) {
			continue
		}
		if l.ordered() {
			a.failLane(l, b)
		}
		a.dropQueued(l, b)
		a.review(l)
	}
}

// failLane closes an ordered lane, so that no later message overtakes one of
// b's that has failed. It does nothing if b has ended, since b's messages are
// then being sent anew.
func (a *Accumulator) failLane(l *lane, b *Group) {
	if b.ended || slices.Contains(l.failedBy, b) {
		return
	}
	l.failedBy = append(l.failedBy, b)
	b.failedLanes = append(b.failedLanes, l)
	var others []*Group
	for _, queued := range l.queue {
		if queued.bundle != b {
			others = append(others, queued.bundle)
		}
	}
	for _, other := range others {
		a.abandon(other, b.err)
	}
}

func (a *Accumulator) dropQueued(l *lane, b *Group) {
	l.queue = slices.DeleteFunc(l.queue, func(queued *batch) bool {
		if queued.bundle != b {
			return false
		}
		a.drop(queued)
		return true
	})
}

// drop gives up a batch that no call is sending.
func (a *Accumulator) drop(b *batch) {
	b.lane.topic.metrics.Failed(metrics.Undelivered).Add(float64(len(b.entries)))
	b.bundle.counts.Undelivered += len(b.entries)
	b.failSpans(b.bundle.err)
	a.finish(b)
}

func (a *Accumulator) countPoison(b *Group, f connector.Failure) {
	MetricsOf(f.Message.Topic, a.config.Topic).Failed(f.Reason).Inc()
	b.counts.Poison++
}
