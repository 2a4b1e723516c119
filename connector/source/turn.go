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
)

var (
	emittedCount   = beam.NewCounter("beampubsub", "source_messages_emitted")
	lateCount      = beam.NewCounter("beampubsub", "source_messages_late")
	duplicateCount = beam.NewCounter("beampubsub", "source_messages_duplicate")
)

// turn is one call of ProcessElement.
type turn struct {
	*reader
	ctx         context.Context
	bundle      *worker.Bundle
	emit        func(beam.EventTime, connector.Message)
	emitReceipt func(beam.EventTime, receipt)

	// watermark is the one that the runner has, until the turn's end moves it.
	watermark time.Time
	timer     *time.Timer
	// over is set by the timer, and looked at between messages, so that a slow
	// DoFn cannot stretch a turn to a whole batch.
	over atomic.Bool

	claims                map[claimKey]*claim
	messages, bytes       int
	late, duplicatesFound int64
}

type claimKey struct {
	feed *feed
	due  mtime.Time
}

func newTurn(ctx context.Context, r *reader, watermark time.Time, emit func(beam.EventTime, connector.Message), emitReceipt func(beam.EventTime, receipt)) *turn {
	t := &turn{reader: r, ctx: ctx, bundle: worker.BundleOf(ctx), emit: emit, emitReceipt: emitReceipt, watermark: watermark, claims: map[claimKey]*claim{}}
	// Registered first, since a DoFn further on fails by panicking through emit.
	t.bundle.OnEnd(t.ended)
	t.bundle.OnCommit(t.committed)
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
	for _, f := range t.feeds {
		f.watermark.Raise(t.watermark)
	}
	if err := t.read(); err != nil {
		return false, err
	}
	if t.duplicatesFound > 0 && t.ledger.awaitsCommit(t.reader) {
		// A duplicate may be a redelivery, whose ack is also that of its first copy.
		t.bundle.FollowsEarlier = true
	}
	t.issueReceipts()
	t.advanceWatermark()
	emittedCount.Inc(t.ctx, int64(t.messages)-t.duplicatesFound)
	lateCount.Inc(t.ctx, t.late)
	duplicateCount.Inc(t.ctx, t.duplicatesFound)

	if t.draining() {
		t.stop()
		return false, nil
	}
	if t.stopped.Load() || t.exhausted() {
		t.stop()
		// A runner that commits by checkpoint does so only while turns go on.
		return !t.bundle.OnPrism() && !t.fn.WithReceipts && (len(t.claims) > 0 || t.ledger.awaitsCommit(t.reader)), nil
	}
	return true, nil
}

func (t *turn) draining() bool {
	select {
	case <-t.bundle.Draining():
		return true
	default:
		return false
	}
}

// read emits messages until the turn is over. It takes no more than half of
// the flow-control limit, so that the next turn's half arrives meanwhile.
func (t *turn) read() error {
	cfg := &t.fn.Config
	// While much is overdue the reader takes nothing, and so pushes back.
	taking := !t.stopped.Load() && t.ledger.overdue(t.reader, mtime.FromTime(t.watermark)) < cfg.MaxMessages
	if !taking {
		t.timer.Reset(busyTurn / 4)
	}
	for !t.over.Load() && !t.draining() {
		before := t.messages
		for i := 0; taking && i < len(t.feeds) && !t.over.Load(); i++ {
			t.first = (t.first + 1) % len(t.feeds)
			if err := t.take(t.feeds[t.first]); err != nil {
				return err
			}
			if 2*t.messages >= cfg.MaxMessages || 2*t.bytes >= cfg.MaxBytes || cfg.StopAfter > 0 && t.emitted >= cfg.StopAfter {
				return nil
			}
		}
		if t.messages > before {
			continue
		}
		if taking && (t.messages > 0 && slices.ContainsFunc(t.feeds, (*feed).Starved) || t.exhausted()) {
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

// take emits f's next batch, or as much of it as the turn has time for.
func (t *turn) take(f *feed) error {
	batch, err := f.Take()
	if err != nil || len(batch.Messages) == 0 {
		return err
	}
	if t.messages == 0 {
		t.timer.Reset(busyTurn)
	}
	unclaimed := t.claim(f, notDue)
	unclaimed.leases = append(unclaimed.leases, batch.Lease)
	if t.fn.WithReceipts && f.Ordered() {
		return errs.Permanent(fmt.Errorf("subscription %s is ordered, and withholds a key's messages until the last are acked, so acks cannot wait for a window: read through a subscription without ordering", f.input.Subscription))
	}
	t.bundle.Subscription = f.input.Subscription
	n, dues, err := t.emitBatch(f, batch.Messages)
	if err != nil {
		return err
	}
	f.PutBack(batch, n)
	_, bytes := f.Size(batch.Lease)
	t.messages, t.bytes = t.messages+n, t.bytes+bytes
	if !t.fn.WithReceipts {
		unclaimed.messages += n
		return nil
	}
	unclaimed.leases = nil
	for due, lease := range subscriber.Group(f.Subscriber, batch.Lease, dues) {
		c := t.claim(f, due)
		messages, _ := f.Size(lease)
		c.leases, c.messages = append(c.leases, lease), c.messages+messages
	}
	return nil
}

// emitBatch returns how many messages it got through, one at least, and with
// receipts when each is due. A duplicate is not emitted, but is acked like the
// others, and so no sooner than its first copy.
func (t *turn) emitBatch(f *feed, messages []connector.Message) (n int, dues []mtime.Time, err error) {
	cfg, now, watermark := &t.fn.Config, time.Now(), mtime.FromTime(t.watermark)
	late, duplicates := t.late, t.duplicatesFound
	for n < len(messages) && (n == 0 || !t.over.Load() && (cfg.StopAfter == 0 || t.emitted < cfg.StopAfter)) {
		m := &messages[n]
		n++
		if err := f.stamper.Stamp(m); err != nil {
			return 0, nil, err
		}
		at := mtime.FromTime(m.EventTime)
		if t.fn.WithReceipts {
			dues = append(dues, t.fn.Windows.end(max(at, watermark)))
		}
		if f.duplicates != nil && f.duplicates.Seen(m, now) {
			t.duplicatesFound++
			continue
		}
		f.watermark.Observe(m.EventTime, m.PublishTime, now)
		if at < watermark {
			if t.late++; !cfg.KeepLateTimestamps {
				at = watermark
			}
		}
		t.emitted++
		t.emit(at, *m)
	}
	f.metrics.Late.Add(float64(t.late - late))
	f.metrics.Duplicates.Add(float64(t.duplicatesFound - duplicates))
	return n, dues, nil
}

func (t *turn) claim(f *feed, due mtime.Time) *claim {
	key := claimKey{f, due}
	if t.claims[key] == nil {
		t.claims[key] = &claim{feed: f, due: due}
	}
	return t.claims[key]
}

func (t *turn) issueReceipts() {
	for key, c := range t.claims {
		if len(c.leases) == 0 {
			delete(t.claims, key)
			continue
		}
		if !t.fn.WithReceipts {
			continue
		}
		c.leases, c.exported = c.feed.Hold(c.leases...), !t.bundle.OnPrism()
		r := receipt{Claim: t.ledger.add(c), Subscription: c.feed.input.Subscription}
		if c.exported {
			r.AckIDs = c.feed.IDsOf(c.leases...)
		}
		t.emitReceipt(c.due, r)
	}
}

func (t *turn) advanceWatermark() {
	now := time.Now()
	for i, f := range t.feeds {
		quiet, confirmed := f.Quiet()
		w := f.watermark.Advance(now, quiet, confirmed)
		f.published.Store(w.UnixMilli())
		if i == 0 || w.Before(t.watermark) {
			t.watermark = w
		}
	}
}

// ended and committed run under Beam's hook lock.

func (t *turn) ended(succeeded bool) {
	for _, c := range t.claims {
		switch {
		case !succeeded:
			t.ledger.remove(c.id)
			c.feed.StartOver(c.leases...)
		case !t.fn.WithReceipts:
			if !t.bundle.OnPrism() {
				// The commit is a checkpoint away, and must not stall the stream.
				c.leases = c.feed.Hold(c.leases...)
			}
			t.ledger.add(c)
		}
	}
}

func (t *turn) committed() {
	for _, c := range t.claims {
		if !t.fn.WithReceipts && t.ledger.ack(c.id) {
			t.bundle.Progress()
		}
	}
}
