package sink

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/deadletters"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// A write is the publishes of one bundle.
type write struct {
	config   *config
	messages *accumulator.Group // Nil if the elements are dead letters.
	letters  deadletters.Group
	totals   totals

	// done is nil unless it outlasts its bundle. It is closed once err is set, and the hold has ended.
	done chan struct{}
	err  error
}

type totals struct{ published, failed, deadLettered, dropped int }

var (
	publishedCount    = beam.NewCounter("beampubsub", "sink_messages_published")
	failedCount       = beam.NewCounter("beampubsub", "sink_messages_failed")
	deadLetteredCount = beam.NewCounter("beampubsub", "sink_messages_dead_lettered")
	droppedCount      = beam.NewCounter("beampubsub", "sink_messages_dropped")
)

// count adds to Beam's metrics, which only a bundle's own goroutine may.
func (t totals) count(ctx context.Context) {
	if t != (totals{}) {
		publishedCount.Inc(ctx, int64(t.published))
		failedCount.Inc(ctx, int64(t.failed))
		deadLetteredCount.Inc(ctx, int64(t.deadLettered))
		droppedCount.Inc(ctx, int64(t.dropped))
	}
}

// route sends the outcomes so far where they belong. emit reports whether an
// output has taken one.
func (w *write) route(ctx context.Context, emit func(accumulator.Outcome) (taken bool, err error)) error {
	c := w.config
	for _, o := range w.messages.Take() {
		if o.Reason != "" && c.DeadLetterTopic != "" {
			if err := w.letters.Add(ctx, o.Failure, c.metricsOf(o.Failure)); err != nil {
				return err
			}
		}
		if taken, err := emit(o); err != nil {
			return err
		} else if !taken && c.Drop {
			w.totals.dropped++
			c.metricsOf(o.Failure).Dropped.Inc()
		}
	}
	return nil
}

// finish returns nil once every message is published, or has been given its place.
func (w *write) finish(ctx context.Context, emit func(accumulator.Outcome) (bool, error)) (err error) {
	if w.messages != nil {
		if err := w.messages.Wait(ctx); err != nil {
			return explain(err)
		}
		if err := w.route(ctx, emit); err != nil {
			return err
		}
		counts := w.messages.Counts()
		w.totals.published, w.totals.failed = counts.Published, counts.Poison
	}
	w.totals.deadLettered, err = w.letters.Wait(ctx)
	return err
}

// end lets later messages have the ordering keys on which w has failed.
func (w *write) end() {
	if w.letters.End(); w.messages != nil {
		w.messages.End()
	}
}

// earlierWrites are a transform's writes on one worker that have outlasted their
// bundles, until a later bundle has collected them.
type earlierWrites struct {
	mu     sync.Mutex
	writes []*write
}

// adopt finishes w in the background, while hold keeps its messages from being acked.
func (e *earlierWrites) adopt(ctx context.Context, w *write, hold *acks.Hold) {
	w.done = make(chan struct{})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.writes = append(e.writes, w)
	go func() {
		err := w.finish(worker.Outlasting(ctx), func(accumulator.Outcome) (bool, error) { return false, nil })
		// A failure wakes the read, so the next collect must find it.
		e.mu.Lock()
		defer e.mu.Unlock()
		w.err = err
		hold.End(err == nil)
		close(w.done)
	}()
}

// collect returns the writes that are done, after waiting for all if asked to, and the first of their failures.
func (e *earlierWrites) collect(ctx context.Context, all bool) (done []*write, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if all {
		awaited := slices.Clone(e.writes)
		e.mu.Unlock()
		for _, w := range awaited {
			select {
			case <-w.done:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		e.mu.Lock()
	}
	e.writes = slices.DeleteFunc(e.writes, func(w *write) bool {
		select {
		case <-w.done:
			done, err = append(done, w), cmp.Or(err, w.err)
			return true
		default:
			return false
		}
	})
	return done, err
}
