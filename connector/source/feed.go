package source

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/message/eventtime"
	"github.com/beampubsub/beampubsub/internal/message/watermark"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/residue"
)

// A feed is a reader's hold on one subscription.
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
	// mayHaveHidden says that a dead process may hold messages of windows that this one could close.
	mayHaveHidden    bool
	mishaps          [mishaps]atomic.Int64
	warnedOfAttempts bool
	// hasPolicy says that the subscription has a dead-letter policy.
	hasPolicy bool
	// retains says that a failure of the job hands nothing back. The subscriber is
	// then kept for the next attempt, so that a restart uses up no delivery attempt.
	retains bool
	kept    atomic.Bool
	// keep reports whether it has left the subscriber to the next attempt.
	keep func() bool
}

func (r *reader) openFeed(b *worker.Bundle, tracer *tracing.Tracer, in input) (*feed, error) {
	cfg := &r.fn.Config
	var longestExtension time.Duration
	if (b.Runner.CommitsToMemory || cfg.RemoveRedeliveries) && !in.Temporary {
		longestExtension = r.fn.longestExtension()
	}
	key := r.key + "/" + in.Subscription
	sub, err := reclaimOrOpen(b.Job(), key, subscriber.Config{
		Tracer:       tracer,
		Subscription: in.Subscription, Connection: cfg.Connection, Create: in.request(), Wake: r.wake,
		Streams: cfg.Streams, MaxMessages: cfg.MaxMessages, MaxBytes: cfg.MaxBytes,
		MaxLease: cfg.MaxLease, LongestExtension: longestExtension, ParkAfter: cfg.ParkAfter, ParkBudget: b.Job().Budget(),
	})
	if err != nil {
		return nil, err
	}
	f := &feed{
		Subscriber: sub, reader: r, input: in, metrics: metrics.ForSource(in.Subscription),
		stamper:       eventtime.Stamper{Subscription: in.Subscription, Attribute: cfg.TimestampAttribute, Func: cfg.timestampFunc(), Strict: cfg.StrictTimestamps},
		mayHaveHidden: longestExtension > 0,
		watermark:     watermark.New(cfg.WatermarkDelay),
	}
	if f.retains = b.Runner.CommitsToMemory && policyMet(b).Load(); f.retains {
		sub.Retain()
	}
	f.keep = func() bool {
		if !f.retains || !b.Doomed() || b.Job().Stopping() || !sub.Usable() {
			return false
		}
		f.kept.Store(true)
		b.Job().Keep(key, sub, residue.Subscriber, in.Subscription)
		return true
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

var errKept = errors.New("the job has failed, and its subscriber is kept for the restart")

func reclaimOrOpen(job *worker.Job, key string, config subscriber.Config) (*subscriber.Subscriber, error) {
	if sub, kept := job.Reclaim(key).(*subscriber.Subscriber); kept {
		sub.Rewind()
		return sub, nil
	}
	return subscriber.Open(config)
}

// Release implements [worker.Client].
func (f *feed) Release() {
	if !f.kept.Load() {
		f.Subscriber.Release()
	}
}

// Close implements [worker.Client].
func (f *feed) Close(ctx context.Context) error {
	f.untrack()
	defer f.sumUpMishaps() // Last, since a log can block.
	if f.keep() {
		return nil
	}
	// Afterwards, so that the streams are closed before anything is nacked.
	defer f.reader.ledger.handBack(f)
	return f.Subscriber.Close(ctx)
}
