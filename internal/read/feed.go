package read

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/message/eventtime"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/read/clock"
	"github.com/beampubsub/beampubsub/internal/read/inhand"
	"github.com/beampubsub/beampubsub/internal/statedir"
	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/residue"
)

// A feed is what a reader has of one subscription.
type feed struct {
	*subscriber.Subscriber
	ledger  *acks.Ledger
	clock   *clock.Feed
	metrics *metrics.Source
	stamper eventtime.Stamper
	// hasPolicy says that this attempt or an earlier one has seen a dead-letter policy.
	hasPolicy *atomic.Bool
	// putOffUntil is the time by which the messages that were put off at a start can
	// come again. Until then the subscription does not count as idle.
	putOffUntil time.Time
	// confirm tells the progress record which of the feed's acks have been answered.
	confirm func()
	// stopping reports whether the job was asked to stop.
	stopping func() bool
	// keep leaves the subscriber to the job's next attempt if it can, so that the
	// restart uses up no delivery attempt. It reports whether it did, and sets kept.
	keep func() bool
	kept atomic.Bool

	received, acked status.Rate
	unwatch         func()
}

var errKept = errors.New("the job has failed, and its subscriber is kept for the restart")

func (r *Reader) openFeed(ctx context.Context, in Input) (f *feed, err error) {
	b := worker.BundleOf(ctx)
	var longestExtension time.Duration
	if !in.Temporary || r.Plan.Recorded() || r.Plan.Exact { // Otherwise no later run reads this subscription.
		longestExtension = r.clock.LongestExtension(r.removesRedeliveries())
	}
	job, name := b.Job(), r.feedName(in.Subscription)
	sub, kept := worker.Reclaim[*subscriber.Subscriber](job, name)
	if kept {
		sub.Rewind()
	} else if sub, err = subscriber.Open(subscriber.Config{
		Tracer: tracing.From(ctx), RetainsFrom: retainsFrom(job),
		Subscription: in.Subscription, Connection: r.Connection, Create: in.Create, Wake: r.wake,
		Streams: r.Streams, MaxMessages: r.MaxMessages, MaxBytes: r.MaxBytes,
		MaxLease: r.MaxLease, LongestExtension: longestExtension, ParkAfter: r.ParkAfter, ParkBudget: job.Budget(),
	}); err != nil {
		return nil, err
	}
	f = &feed{
		Subscriber: sub, clock: r.clock.NewFeed(sub, longestExtension > 0), metrics: metrics.ForSource(in.Subscription),
		ledger: &acks.Ledger{From: sub, OnProgress: job.Progress, OnFail: r.wakeUp},
		stamper: eventtime.Stamper{
			Subscription: in.Subscription, Attribute: r.TimestampAttribute, Func: r.TimestampFunc,
			Strict: r.StrictTimestamps, Grouped: r.Plan.Timing.Has(ackplan.GroupHop), SetsAside: r.DeadLetterTopic != "",
		},
	}
	f.confirm, f.stopping = func() { r.clock.Confirm(f.clock) }, job.Stopping
	f.ledger.Note, f.hasPolicy = openNote(ctx, r.Connection, in.Subscription), worker.Lasted[atomic.Bool](b, name)
	if job.RestartsHere() && f.hasPolicy.Load() {
		sub.Retain() // An earlier attempt has failed, and more may.
	}
	if r.IDAttribute != "" {
		f.ledger.Duplicates = dedupe.New(r.IDAttribute, r.DuplicateHorizon)
	}
	f.keep = func() bool {
		if !sub.Retains() || !b.Doomed() || job.Stopping() || !sub.Usable() {
			return false
		}
		f.kept.Store(true)
		worker.Keep(job, name, sub, residue.Subscriber, in.Subscription)
		return true
	}
	f.unwatch = f.watch()
	return f, nil
}

// oftenDelivered is the delivery attempt from which a message is at risk. A
// dead-letter policy may allow as few as five.
const oftenDelivered = 3

func retainsFrom(job *worker.Job) (attempt int) {
	if job.RestartsHere() {
		return oftenDelivered
	}
	return 0
}

// spareAttempts keeps a failing job from using up a dead-letter policy's attempts.
// attempt is the delivery attempt of a message just taken, and zero with no policy.
func (f *feed) spareAttempts(job *worker.Job, attempt int) {
	f.hasPolicy.Store(attempt > 0)
	if attempt >= oftenDelivered && attempt >= f.Policy().Attempts-2 {
		job.NoteLastAttempts()
	}
}

// openNote opens the note of the subscription's messages in hand. On a worker that
// Dataflow started, the note has no file.
func openNote(ctx context.Context, to connector.Connection, subscription string) *inhand.Note {
	path := ""
	if worker.BundleOf(ctx).Runner.NeedsPlan {
		path = statedir.HandPath(ctx, statedir.Subscription{Endpoint: errs.Address(to), Name: subscription})
	}
	return inhand.Open(path, subscription)
}

// Release implements [worker.Client].
func (f *feed) Release() {
	f.unwatch()
	if !f.kept.Load() {
		f.Subscriber.Release()
	}
}

// Close implements [worker.Client].
func (f *feed) Close(ctx context.Context) error {
	defer f.clock.Close() // Last, since a log can block.
	defer f.ledger.Note.Close(f.stopping())
	defer f.ledger.Close()
	defer f.confirm()
	if f.keep() {
		return nil
	}
	return f.Subscriber.Close(ctx)
}
