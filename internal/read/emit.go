package read

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

var (
	emittedCount = beam.NewCounter("beampubsub", "source_messages_emitted")
	lateCount    = beam.NewCounter("beampubsub", "source_messages_late")
	// DuplicateCount is Beam's counter of the messages that were left out as duplicates.
	DuplicateCount = beam.NewCounter("beampubsub", "source_messages_duplicate")
)

// read emits messages until the turn is over. It takes a third of the flow-control
// limit at most, so that the last turn's messages can be written, and the next
// turn's arrive, while this one runs.
func (t *turn) read(callsOpen bool) error {
	for _, counter := range []beam.Counter{emittedCount, lateCount, DuplicateCount} {
		counter.Inc(t.ctx, 0) // So that the job reports the counter even at zero.
	}
	if !t.stopped.Load() && !t.draining() {
		if ledger, suspect := t.quarantine.Trial(); ledger != nil {
			if i := slices.IndexFunc(t.feeds, func(f *feed) bool { return f.Name() == ledger.From.Name() }); i >= 0 {
				return t.emitBatch(t.feeds[i], suspect)
			}
		}
	}
	if t.stopped.Load() || t.quarantine.Full(0) || t.clock.Relieve(t.clocks, t.bundle.Job().Busy()) || t.behind() {
		return t.pause()
	}
	// Results come out, and suspects are tried, only between turns.
	if callsOpen || t.quarantine.Waiting() > 0 {
		t.timer.Reset(busyTurn)
	}
	for ending := false; !t.over.Load() && !t.draining(); {
		before := t.batches
		for i := 0; i < len(t.feeds) && !t.over.Load(); i++ {
			t.first = (t.first + 1) % len(t.feeds)
			f := t.feeds[t.first]
			if f.kept.Load() {
				return errKept
			}
			if f.ledger.Failed() {
				return nil // The step whose hold has failed says why, as the bundle ends.
			}
			if err := t.take(f); err != nil {
				return err
			}
			if t.hasItsShare() || t.hasEnough() || t.quarantine.Full(t.taken.Messages) {
				return nil
			}
		}
		if t.batches > before || t.over.Load() {
			continue
		}
		if t.exhausted(worker.Ending(t.ctx)) {
			return nil
		}
		if !ending && t.taken.Messages > 0 && t.starved() {
			if !t.tickets.Ordered {
				return nil
			}
			ending = true
			t.timer.Reset(orderedTurn)
		}
		select {
		case <-t.wake:
		case <-t.drain():
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		}
	}
	return nil
}

func (t *turn) hasItsShare() bool {
	return 3*t.taken.Messages >= t.MaxMessages || 3*t.taken.Bytes >= t.MaxBytes || t.clock.TurnIsFull(t.taken)
}

func (t *turn) starved() bool { return slices.ContainsFunc(t.feeds, (*feed).Starved) }

// behind reports whether the pipeline has a flow-control limit's worth of
// messages to catch up on. The reader then takes nothing, and so pushes back.
func (t *turn) behind() bool {
	var waiting acks.Load
	busy := t.bundle.Job().Busy()
	if !busy {
		t.takenWhileBusy = acks.Load{}
	}
	// If no step is at work, a timer or another read is holding the acks back,
	// and only reading on will move the watermark that they wait for.
	if busy || t.Plan.Timeless {
		waiting = t.clock.Passed()
	}
	for _, f := range t.feeds {
		waiting.Messages += f.ledger.Overdue()
	}
	return max(waiting.Messages, t.takenWhileBusy.Messages) >= t.MaxMessages || max(waiting.Bytes, t.takenWhileBusy.Bytes) >= t.MaxBytes
}

// take emits f's next batch, or as much of it as the turn has time for.
func (t *turn) take(f *feed) error {
	f.Limit(f.ledger.Note.FlowLimit(t.MaxMessages))
	suspects := t.quarantine.Waiting()
	batch, err := t.quarantine.Take(t.ctx, f.ledger, t.taken.Messages)
	if t.quarantine.Waiting() > suspects {
		t.timer.Reset(busyTurn)
	}
	switch {
	case err != nil:
		return err
	case t.Plan.Recorded() && f.Ordered():
		return errs.Permanent(fmt.Errorf("subscription %s is ordered, and withholds a key's messages until the last are acked, so acks cannot wait for a window: read through a subscription without ordering", f.Name()))
	case len(batch.Messages) == 0:
		return nil
	}
	f.spareAttempts(t.bundle.Job(), batch.Messages[0].DeliveryAttempt)
	switch t.batches++; {
	case !t.clock.Waiting():
	case t.clock.Full() || t.metStopAfter(): // The read may take no new messages, but must still find those that the last run held.
		batch = f.ledger.PutOff(batch, func(m *connector.Message) bool { return t.clock.Knows(f.clock, m) })
	case t.IDAttribute != "":
		batch = f.ledger.PutOff(batch, func(m *connector.Message) bool { return !t.clock.AwaitsFirstCopy(f.clock, m) })
	}
	if len(batch.Messages) == 0 {
		return nil
	}
	return t.emitBatch(f, batch)
}

// emitBatch emits a batch until the turn is over, but deals with one message at
// least. The rest is read again.
func (t *turn) emitBatch(f *feed, batch subscriber.Batch) error {
	if t.taken.Messages == 0 {
		t.timer.Reset(busyTurn)
	}
	t.bundle.Subscription = f.Name()
	acks.NoteOrder(t.bundle, f.Name(), f.Ordered())
	var emitted, late, duplicates int64
	f.clock.Endangered = f.ledger.Note.Careful()
	t.tickets.BeginBatch(f.ledger)
	defer func() { // Even if a step panics through emit.
		size := t.tickets.EndBatch(batch)
		if t.taken.Add(size); t.Plan.Rule == acks.WatermarkRule {
			t.takenWhileBusy.Add(size)
		}
		emittedCount.Inc(t.ctx, emitted)
		lateCount.Inc(t.ctx, late)
		DuplicateCount.Inc(t.ctx, duplicates)
		f.metrics.Late.Add(float64(late))
		f.metrics.Duplicates.Add(float64(duplicates))
	}()
	now, metBefore := time.Now(), t.metStopAfter() // Past StopAfter, the batch has only messages that the last run held.
	for i := 0; i < len(batch.Messages) && (i == 0 || !t.over.Load() && t.metStopAfter() == metBefore); i++ {
		m := &batch.Messages[i]
		t.tickets.Next()
		if unusable, err := f.stamper.Stamp(m); err != nil {
			return err
		} else if unusable != nil {
			failure := connector.Failure{Message: *m, Reason: connector.Undecodable, Detail: unusable.Error()}
			if err := t.letters.Add(t.ctx, failure, metrics.ForSink(t.DeadLetterTopic)); err != nil {
				return err
			}
			t.clock.Omit(f.clock, m)
			continue
		}
		place := t.clock.Place(f.clock, m, now, t.tickets)
		if place.Duplicate {
			duplicates++
			continue
		}
		if place.Late {
			late++
		}
		if place.Waits {
			t.tickets.DueAt(place.Due)
		}
		// A repeat is left out, unless a write may outlast its bundle: the record does not
		// show whether such a write was finished.
		if t.emitted++; place.Repeat && !t.Plan.Outlasts {
			continue
		}
		emitted++
		t.tickets.Announce(m, place.Until)
		t.quarantine.Emit(m, f.ledger.Note, func() { t.Emit(place.At, place.Pane, *m) })
		t.tickets.Emitting.Message, t.passed = nil, t.passed+1
	}
	return nil
}
