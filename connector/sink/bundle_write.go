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
	config    *config
	messages  *accumulator.Group // Nil if the elements are dead letters.
	letters   deadletters.Group
	totals    totals
	uncounted *uncounted

	// The rest is for a write that outlasts its bundle, whose task is that of the bundle.
	task string
	// done is closed once err is set and the hold has ended, and published before
	// that if only dead letters are left.
	done, published chan struct{}
	err             error
	// excused says that the job has heard of a failure since the write began.
	excused bool
}

type totals struct{ published, failed, deadLettered, dropped int }

var (
	publishedCount    = beam.NewCounter("beampubsub", "sink_messages_published")
	failedCount       = beam.NewCounter("beampubsub", "sink_messages_failed")
	deadLetteredCount = beam.NewCounter("beampubsub", "sink_messages_dead_lettered")
	droppedCount      = beam.NewCounter("beampubsub", "sink_messages_dropped")
)

func (t *totals) add(o totals) {
	*t = totals{t.published + o.published, t.failed + o.failed, t.deadLettered + o.deadLettered, t.dropped + o.dropped}
}

// uncounted are the totals that Beam's metrics do not have yet. Only a bundle can
// add to those, and what one adds is lost if it fails, so these last through restarts.
type uncounted struct {
	mu sync.Mutex
	totals
}

func (u *uncounted) add(t totals) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.totals.add(t)
}

func (u *uncounted) count(ctx context.Context) {
	u.mu.Lock()
	defer u.mu.Unlock()
	t := u.totals
	if u.totals = (totals{}); t == (totals{}) {
		return
	}
	publishedCount.Inc(ctx, int64(t.published))
	failedCount.Inc(ctx, int64(t.failed))
	deadLetteredCount.Inc(ctx, int64(t.deadLettered))
	droppedCount.Inc(ctx, int64(t.dropped))
	worker.BundleOf(ctx).OnEnd(func(succeeded bool) {
		if !succeeded {
			u.add(t)
		}
	})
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
		if w.published != nil && counts.Poison > 0 && w.config.DeadLetterTopic != "" {
			close(w.published)
		}
	}
	if w.totals.deadLettered, err = w.letters.Wait(ctx); err == nil {
		w.uncounted.add(w.totals)
	}
	return err
}

// end lets later messages have the ordering keys on which w has failed.
func (w *write) end() {
	if w.letters.End(); w.messages != nil {
		w.messages.End()
	}
}

// earlierWrites are a transform's writes on one worker that have outlasted their
// bundles, until a later bundle of the same task has collected them.
type earlierWrites struct {
	mu     sync.Mutex
	writes []*write
}

// adopt finishes w in the background, while hold keeps its messages from being acked.
func (e *earlierWrites) adopt(ctx context.Context, w *write, hold *acks.Hold) {
	w.task, w.done, w.published = worker.BundleOf(ctx).Task(), make(chan struct{}), make(chan struct{})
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

// await returns once the writes of a task are done. With no task it takes all, and
// leaves their dead letters to the close of their own publisher.
func (e *earlierWrites) await(ctx context.Context, task string) error {
	e.mu.Lock()
	writes := slices.DeleteFunc(slices.Clone(e.writes), func(w *write) bool { return task != "" && w.task != task })
	e.mu.Unlock()
	for _, w := range writes {
		published := w.published
		if task != "" {
			published = nil
		}
		select {
		case <-w.done:
		case <-published:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// collect ends, with b, the writes of its task that are done. It returns the first of
// their failures, and then gives up the later writes, whose messages are handed back.
func (e *earlierWrites) collect(b *worker.Bundle) (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.writes = slices.DeleteFunc(e.writes, func(w *write) bool {
		if w.task != b.Task() {
			return false
		}
		select {
		case <-w.done:
			if !w.excused {
				err = cmp.Or(err, w.err)
			}
			b.OnEnd(func(bool) { w.end() }) // Only then can nothing overtake what it has failed.
			return true
		default:
			if err != nil && w.messages != nil {
				w.messages.Abandon(err)
			}
			return false
		}
	})
	return err
}

// excuse is for when a bundle of task fails with the sink's error. The writes under
// way may fail in the same way, which is no news.
func (e *earlierWrites) excuse(task string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, w := range e.writes {
		w.excused = w.excused || w.task == task
	}
}

// unreported returns a failure that no bundle has heard of.
func (e *earlierWrites) unreported() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, w := range e.writes {
		if !w.excused {
			err = cmp.Or(err, w.err)
		}
	}
	return err
}
