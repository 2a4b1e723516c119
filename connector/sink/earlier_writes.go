package sink

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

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
