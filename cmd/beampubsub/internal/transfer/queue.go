package transfer

import (
	"cmp"
	"context"
	"io"
	"sync"
)

// queue hands items from one goroutine to another, all that have gathered at once.
type queue[T any] struct {
	limit           int
	filled, emptied chan struct{}

	mu    sync.Mutex
	items []T
	bytes int
	err   error
}

func newQueue[T any](limitBytes int) *queue[T] {
	return &queue[T]{limit: limitBytes, filled: make(chan struct{}, 1), emptied: make(chan struct{}, 1)}
}

// put adds an item, and then waits while the queue is full.
func (q *queue[T]) put(ctx context.Context, item T, bytes int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items, q.bytes = append(q.items, item), q.bytes+bytes
	if len(q.items) == 1 {
		notify(q.filled)
	}
	for q.bytes >= q.limit && ctx.Err() == nil {
		q.await(ctx, q.emptied)
	}
}

// end makes take return err, or io.EOF for nil, once the queue is empty.
func (q *queue[T]) end(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.err = cmp.Or(err, io.EOF)
	notify(q.filled)
}

// take waits for items. Those that are there come before any error, ctx's too.
func (q *queue[T]) take(ctx context.Context) ([]T, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 {
		if err := cmp.Or(q.err, ctx.Err()); err != nil {
			return nil, err
		}
		q.await(ctx, q.filled)
	}
	items := q.items
	q.items, q.bytes = nil, 0
	notify(q.emptied)
	return items, nil
}

func (q *queue[T]) await(ctx context.Context, change <-chan struct{}) {
	q.mu.Unlock()
	defer q.mu.Lock()
	select {
	case <-change:
	case <-ctx.Done():
	}
}

func notify(change chan<- struct{}) {
	select {
	case change <- struct{}{}:
	default:
	}
}
