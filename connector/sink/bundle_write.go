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

	// The rest is for a write that outlasts its bundle. task is that bundle's
	// [worker.Bundle.Task].
	task string
	// done is closed once err is set and the hold has ended. published is closed
	// earlier, if only dead letters are left to wait for.
	done, published chan struct{}
	err             error
	// excused says that a bundle has failed with the sink's error since the write
	// began, so a failure of the write need not be reported too.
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

// uncounted are the totals that Beam's metrics do not have yet. Only a bundle
// can add to Beam's metrics, and what it adds is lost if it fails, so the
// totals are kept through restarts.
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

// finish returns nil once every message is published, dead-lettered, emitted as
// a failure or dropped.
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
		// A failed hold wakes the read. End it under the lock, so that the next
		// bundle's collect is sure to find the error.
		e.mu.Lock()
		defer e.mu.Unlock()
		w.err = err
		hold.End(err == nil)
		close(w.done)
	}()
}

// await returns once the writes of a task are done. With an empty task it waits
// for all writes, but not for their dead letters, which the close of the
// dead-letter publisher waits for.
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

// collect removes the finished writes of b's task, and ends them when b ends.
// It returns the first of their failures, and then abandons the later writes,
// whose messages are handed back.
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
			b.OnEnd(func(bool) { w.end() }) // Any sooner, b's messages could overtake failed ones of the same key.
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

// excuse marks the writes under way when a bundle of task fails with the sink's
// error. They may fail in the same way, which need not be reported again.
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
