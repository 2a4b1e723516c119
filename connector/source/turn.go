package source

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
)

const (
	// A turn ends busyTurn after its first message, which bounds how long acks
	// and a stop wait, or after emptyTurn without one, which bounds how long the
	// watermark and a checkpoint do. Each turn costs the runner a bundle.
	busyTurn  = 200 * time.Millisecond
	emptyTurn = time.Second
	// pausedTurn is the length of a turn that takes no messages.
	pausedTurn = busyTurn / 4
)

var (
	emittedCount   = beam.NewCounter("beampubsub", "source_messages_emitted")
	lateCount      = beam.NewCounter("beampubsub", "source_messages_late")
	duplicateCount = beam.NewCounter("beampubsub", "source_messages_duplicate")
)

// A turn is one call of ProcessElement: the reader emits for a while, and then
// lets the runner commit that.
type turn struct {
	*reader
	carrying
	guarding
	ctx       context.Context
	bundle    *worker.Bundle
	emit      func(beam.EventTime, connector.Message)
	emitProbe func(beam.EventTime, probe)

	// watermark is the one that the runner has, until the turn's end moves it.
	watermark mtime.Time
	timer     *time.Timer
	// over is set by the timer, and looked at between messages, so that a slow
	// DoFn cannot stretch a turn to a whole batch.
	over atomic.Bool

	claims                map[claimKey]*claim
	taken                 load
	late, duplicatesFound int64
}

type claimKey struct {
	feed *feed
	due  mtime.Time
}

func newTurn(ctx context.Context, r *reader, watermark mtime.Time, emit func(beam.EventTime, connector.Message), emitProbe func(beam.EventTime, probe)) *turn {
	t := &turn{reader: r, ctx: ctx, bundle: worker.BundleOf(ctx), emit: emit, emitProbe: emitProbe, watermark: watermark, claims: map[claimKey]*claim{}}
	t.bundle.MarkAsSource()
	// Registered first, since a DoFn further on fails by panicking through emit.
	t.bundle.OnEnd(t.ended)
	t.bundle.OnCommit(t.committed)
	t.bundle.OnAbandon(t.abandoned)
	return t
}

// run reports whether the reader is to have another turn.
func (t *turn) run() (more bool, err error) {
	t.timer = time.AfterFunc(emptyTurn, func() {
		t.over.Store(true)
		select {
		case t.wake <- struct{}{}:
		default:
		}
	})
	defer t.timer.Stop()
	if t.lingers() {
		return t.linger()
	}
	defer t.offerDeferral()
	t.resumeWatermark()
	t.beginCarrying()
	if err := t.read(); err != nil {
		return false, err
	}
	if err := t.claimFinished(); err != nil {
		return false, err
	}
	if t.duplicatesFound > 0 && t.ledger.holdsAny(t.reader) {
		// A duplicate may be a redelivery, whose ack is also that of its first copy.
		t.bundle.FollowsEarlier = true
	}
	emittedCount.Inc(t.ctx, int64(t.taken.messages)-t.duplicatesFound)
	lateCount.Inc(t.ctx, t.late)
	duplicateCount.Inc(t.ctx, t.duplicatesFound)

	t.recordClaims()
	if err := t.advanceEstimate(); err != nil {
		return false, err
	}
	more = t.goesOn()
	t.reportWatermark(more)
	if !more && t.fn.Plan.Lingers && !t.draining() {
		t.watermark, more = lingerFrom, true
	}
	return more, nil
}

// goesOn stops the reader if it is time to, and reports whether it needs another turn.
func (t *turn) goesOn() bool {
	switch {
	case len(t.carried) > 0:
		if t.exhausted() {
			t.stop()
		}
		return true
	case t.draining():
		t.stop()
		// Its end would close every window, so it stays until the job is halted.
		return t.fn.Plan.HandsBack
	case t.stopped.Load() || t.exhausted():
		t.stop()
		// A runner that commits by checkpoint does so only while turns go on.
		return !t.bundle.Runner.FinalizesAtOnce && !t.fn.byWatermark() && (len(t.claims) > 0 || t.ledger.awaitsCommit(t.reader))
	default:
		return true
	}
}

func (t *turn) draining() bool {
	select {
	case <-t.bundle.Draining():
		return true
	default:
		return false
	}
}

// read emits messages until the turn is over. After half of the flow-control limit
// it waits for no more, so that the next turn's arrive while this one's are written.
func (t *turn) read() error {
	cfg := &t.fn.Config
	if !t.stopped.Load() && !t.resting && t.onTrial == nil && !t.draining() {
		if a := t.dueForTrial(); a != nil {
			return t.emitAndClaim(a.feed, a.batch)
		}
	}
	if t.stopped.Load() || t.resting || t.mustRest() || t.behind() {
		t.timer.Reset(pausedTurn)
		return t.pause()
	}
	if len(t.asides) > 0 {
		t.timer.Reset(busyTurn)
	}
	for !t.over.Load() && !t.draining() {
		before := t.taken.messages
		for i := 0; i < len(t.feeds) && !t.over.Load(); i++ {
			t.first = (t.first + 1) % len(t.feeds)
			if err := t.take(t.feeds[t.first]); err != nil {
				return err
			}
			if t.taken.messages >= cfg.MaxMessages || t.taken.bytes >= cfg.MaxBytes || cfg.StopAfter > 0 && t.emitted >= cfg.StopAfter ||
				t.turnLimit > 0 && t.taken.messages >= t.turnLimit {
				return nil
			}
		}
		if t.taken.messages > before || t.over.Load() {
			continue
		}
		halfTaken := 2*t.taken.messages >= cfg.MaxMessages || 2*t.taken.bytes >= cfg.MaxBytes
		if halfTaken || t.taken.messages > 0 && slices.ContainsFunc(t.feeds, (*feed).Starved) || t.exhausted() {
			return nil
		}
		select {
		case <-t.wake:
		case <-t.bundle.Draining():
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		}
	}
	return nil
}

func (t *turn) pause() error {
	for !t.over.Load() {
		select {
		case <-t.wake:
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		}
	}
	return nil
}

// behind reports whether the pipeline has a flow-control limit's worth of
// messages to catch up on. The reader then takes nothing, and so pushes back.
func (t *turn) behind() bool {
	waiting, passed := t.ledger.unacked(t.reader, t.watermark)
	busy := t.bundle.Runner.CommitsToMemory && t.bundle.Job().Busy()
	if !busy {
		t.takenWhileBusy = load{}
	}
	// If no step is at work, a timer or another read is holding the acks back,
	// and only reading on will move the watermark that they wait for.
	if busy || t.fn.Plan.Timeless {
		waiting.add(passed)
	}
	limit := &t.fn.Config
	return max(waiting.messages, t.takenWhileBusy.messages) >= limit.MaxMessages || max(waiting.bytes, t.takenWhileBusy.bytes) >= limit.MaxBytes
}

// take emits f's next batch, or as much of it as the turn has time for.
func (t *turn) take(f *feed) error {
	if f.kept.Load() {
		return errKept
	}
	batch, err := t.nextBatch(f)
	if err != nil {
		return err
	}
	return t.emitAndClaim(f, batch)
}

func (t *turn) emitAndClaim(f *feed, batch subscriber.Batch) error {
	var unclaimed *claim
	if len(batch.Messages) > 0 {
		unclaimed = t.claim(f, notDue)
		unclaimed.leases = append(unclaimed.leases, batch.Lease)
	}
	if err := t.checkOrder(f); err != nil || unclaimed == nil {
		return err
	}
	if t.taken.messages == 0 {
		t.timer.Reset(busyTurn)
	}
	t.bundle.Subscription, t.bundle.Ordered = f.input.Subscription, t.bundle.Ordered || f.Ordered()
	n, dues, err := t.emitBatch(f, batch.Messages)
	if err != nil {
		return err
	}
	f.PutBack(batch, n)
	_, bytes := f.Size(batch.Lease)
	size := load{n, bytes}
	t.taken.add(size)
	if t.fn.byWatermark() {
		t.takenWhileBusy.add(size)
	}
	switch {
	case t.carry.Joined():
		unclaimed.leases = nil
		t.carryBatch(f, batch.Lease, n, dues)
		return nil
	case !t.fn.byWatermark():
		unclaimed.size.add(size)
		return nil
	}
	unclaimed.leases = nil
	for due, lease := range subscriber.Group(f.Subscriber, batch.Lease, dues) {
		c := t.claim(f, due)
		messages, bytes := f.Size(lease)
		c.leases = append(c.leases, lease)
		c.size.add(load{messages, bytes})
	}
	return nil
}

// checkOrder fails as soon as the service says that a subscription is ordered,
// if acks are to wait for event time.
func (t *turn) checkOrder(f *feed) error {
	if !t.fn.byWatermark() || t.fn.Plan.Timeless || !f.Ordered() {
		return nil
	}
	return errs.Permanent(fmt.Errorf("subscription %s is ordered, and withholds a key's messages until the last are acked, so acks cannot wait for a window: read through a subscription without ordering", f.input.Subscription))
}

// emitBatch returns how many messages it got through, one at least, and if
// their acks wait for a watermark, when each is due. A duplicate is not emitted,
// but is acked like the others, and so no sooner than its first copy.
func (t *turn) emitBatch(f *feed, messages []connector.Message) (n int, dues []mtime.Time, err error) {
	cfg, now := &t.fn.Config, time.Now()
	late, duplicates := t.late, t.duplicatesFound
	f.warnOfAttempts(&messages[0])
	t.expectBatch(len(messages))
	for n < len(messages) && (n == 0 || !t.over.Load() && (cfg.StopAfter == 0 || t.emitted < cfg.StopAfter)) {
		m := &messages[n]
		n++
		if err := f.stamper.Stamp(m); err != nil {
			return 0, nil, err
		}
		place := t.place(m, now)
		if t.fn.byWatermark() {
			dues = append(dues, place.due)
		}
		if f.duplicates != nil && f.duplicates.Seen(m, now) {
			t.duplicatesFound++
			continue
		}
		f.watermark.Observe(m.EventTime, m.PublishTime, now)
		if place.late {
			t.late++
		}
		if place.mishap != inItsWindow {
			f.noteMishap(m, place)
		}
		t.emitted++
		t.noteEmitting(n-1, m, place.at)
		t.emitting = m.ID
		t.emit(place.at, *m)
		t.emitting, t.passed = "", t.passed+1
	}
	f.metrics.Late.Add(float64(t.late - late))
	f.metrics.Duplicates.Add(float64(t.duplicatesFound - duplicates))
	return n, dues, nil
}

func (t *turn) claim(f *feed, due mtime.Time) *claim {
	key := claimKey{f, due}
	if t.claims[key] == nil {
		t.claims[key] = &claim{feed: f, due: due, beforeClock: t.beforeClock != nil}
	}
	return t.claims[key]
}

// recordClaims enters the claims that wait for a watermark in the ledger. Under
// the probe rule it also sends their probes, which a checkpoint can keep.
func (t *turn) recordClaims() {
	for key, c := range t.claims {
		if len(c.leases) == 0 {
			delete(t.claims, key)
			continue
		}
		if !t.fn.byWatermark() {
			continue
		}
		c.leases, c.awaitsReceipt, c.deferred = c.feed.Hold(c.leases...), true, t.bundle.Deferred()
		c.awaitsCommit = true
		t.ledger.add(c)
	}
}

// The next three may run under Beam's hook lock.

func (t *turn) ended(succeeded bool) {
	t.noteOutcome(succeeded)
	for _, c := range t.claims {
		switch {
		case !succeeded:
			t.ledger.remove(c.id)
			if !c.feed.retains {
				c.feed.StartOver(c.leases...)
			}
		case !t.fn.byWatermark():
			if c.awaitsCommit, c.deferred = true, t.bundle.Deferred(); c.deferred || !t.bundle.Runner.FinalizesAtOnce {
				// The commit is a long way off, and must not stall the stream.
				c.leases = c.feed.Hold(c.leases...)
			}
			t.ledger.add(c)
		}
	}
	t.emittedAll.Store(t.stopped.Load() && len(t.carried) == 0)
}

func (t *turn) committed() {
	for _, c := range t.claims {
		if t.ledger.update(c.id, committed) && !t.fn.byWatermark() {
			t.bundle.Progress()
		}
	}
}

func (t *turn) abandoned() {
	for _, c := range t.claims {
		// A claim that only its probe decides is left to that.
		t.ledger.update(c.id, func(c *claim) {
			if c.awaitsCommit {
				t.mustStartOver.Store(true)
			}
		})
	}
}
