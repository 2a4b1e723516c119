package source

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/message/eventtime"
	"github.com/beampubsub/beampubsub/internal/message/watermark"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/residue"
)

// reader is what one element of a readFn keeps on a worker from turn to turn.
type reader struct {
	fn     *readFn
	wake   chan struct{}
	ledger *ledger

	// turns guards the rest, in case a runner retries a turn that is still running.
	turns    sync.Mutex
	feeds    []*feed
	expected position
	emitted  int
	// first is the feed that the next turn starts with, so that each gets its share.
	first int
	// stopped is set once the reader has stopped pulling.
	stopped atomic.Bool
}

// feed is a reader's hold on one subscription.
type feed struct {
	*subscriber.Subscriber
	reader     *reader
	input      input
	metrics    *metrics.Source
	stamper    eventtime.Stamper
	duplicates *dedupe.Memory // nil without an ID attribute
	watermark  *watermark.Estimator
	// published is the watermark in Unix milliseconds, for scrapes; 0 is none.
	published atomic.Int64
	untrack   func()
	// deleteOnStop reports whether Close must stand in for pipelines.Run.
	deleteOnStop func() bool
}

var errNoAckAfter = errs.Permanent(errors.New("the receipts of source.ReadWithReceipts were not given to source.AckAfter, so nothing would ever be acked"))

func openReader(ctx context.Context, fn *readFn, readerKey string) (*reader, error) {
	if fn.WithReceipts && fn.Windows.Period == 0 {
		return nil, errNoAckAfter
	}
	ledger, err := ledgerOf(ctx, fn.Key)
	if err != nil {
		return nil, err
	}
	key := fn.Key + "/" + readerKey
	r, err := worker.Shared(ctx, key, func() *reader { return &reader{fn: fn, ledger: ledger, wake: make(chan struct{}, 1)} })
	if err != nil {
		return nil, err
	}
	var feeds []*feed
	for _, in := range fn.Config.Inputs {
		f, err := worker.Open(ctx, key+"/"+in.Subscription, residue.Subscriber, in.Subscription, func() (*feed, error) {
			return r.openFeed(worker.BundleOf(ctx), in)
		})
		if err != nil {
			return nil, err
		}
		feeds = append(feeds, f)
	}
	r.turns.Lock()
	defer r.turns.Unlock()
	r.feeds = feeds
	return r, nil
}

var warnUnchecked sync.Once

func (r *reader) openFeed(b *worker.Bundle, in input) (*feed, error) {
	cfg := &r.fn.Config
	unsupervised := b.OnPrism() && !b.Job().Supervised()
	if unsupervised {
		warnUnchecked.Do(func() {
			slog.Warn("nothing has checked that this pipeline cannot ack a message early, which on Prism a shuffle or a window can cause: run it with pipelines.Run",
				"subscription", in.Subscription)
		})
	}
	sub, err := subscriber.Open(subscriber.Config{
		Subscription: in.Subscription, Connection: cfg.Connection, Create: in.request(), Wake: r.wake,
		Streams: cfg.Streams, MaxMessages: cfg.MaxMessages, MaxBytes: cfg.MaxBytes,
		MaxLease: cfg.MaxLease, ParkAfter: cfg.ParkAfter, ParkBudget: b.Job().Budget(),
	})
	if err != nil {
		return nil, err
	}
	f := &feed{
		Subscriber: sub, reader: r, input: in, metrics: metrics.ForSource(in.Subscription),
		stamper:      eventtime.Stamper{Subscription: in.Subscription, Attribute: cfg.TimestampAttribute, Strict: cfg.StrictTimestamps},
		watermark:    watermark.New(cfg.WatermarkDelay),
		deleteOnStop: func() bool { return unsupervised && r.stopped.Load() && !b.Doomed() },
	}
	if cfg.IDAttribute != "" {
		f.duplicates = dedupe.New(cfg.IDAttribute, cfg.DuplicateHorizon)
	}
	f.untrack = f.metrics.WatermarkLag.Track(func() time.Time {
		if millis := f.published.Load(); millis > 0 {
			return time.UnixMilli(millis)
		}
		return time.Time{}
	})
	return f, nil
}

// Close implements [worker.Client].
func (f *feed) Close(ctx context.Context) error {
	f.untrack()
	if f.reader.stopped.Load() {
		// All of its receipts have come due, and a nack could overtake their acks.
		f.reader.ledger.letGo(f)
	}
	// Afterwards, so that the streams are closed before anything is nacked.
	defer f.reader.ledger.handBack(f)
	if err := f.Subscriber.Close(ctx); err != nil || !f.deleteOnStop() {
		return err
	}
	return f.input.deleteTemporary(ctx, f.reader.fn.Config.Connection)
}

// moveTo starts the turn at position at, whose residual is next.
func (r *reader) moveTo(at, next position) {
	if at != r.expected && r.expected != finished {
		// The runner has dropped what the last turns emitted. It must come
		// again, and must not be taken for a duplicate when it does.
		for _, f := range r.feeds {
			r.ledger.handBack(f)
			if f.duplicates != nil {
				f.duplicates.Forget()
			}
		}
	}
	r.expected = next
}

func (r *reader) stop() {
	r.stopped.Store(true)
	for _, f := range r.feeds {
		f.Stop()
	}
}

// exhausted reports whether the read has met its StopAfter or StopWhenIdle.
func (r *reader) exhausted() bool {
	cfg := &r.fn.Config
	if cfg.StopAfter > 0 && r.emitted >= cfg.StopAfter {
		return true
	}
	for _, f := range r.feeds {
		if quiet, _ := f.Quiet(); cfg.StopWhenIdle == 0 || quiet < cfg.StopWhenIdle {
			return false
		}
	}
	return true
}
