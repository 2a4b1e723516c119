package worker

import (
	"context"
	"slices"

	"github.com/beampubsub/beampubsub/shutdown"
)

// Retire closes the clients that [Open] made for names, within one stop's budget,
// and forgets them, so that the next Open makes new ones. It is for a runner that
// keeps its worker after a failure, or ends it without warning.
func Retire[T Client](ctx context.Context, names ...string) {
	w := BundleOf(ctx).worker
	var retired []*shutdown.Closer
	w.mu.Lock()
	for _, name := range names {
		key := slotOf[T](name)
		if closer, ok := w.closers[key]; ok && !w.closing {
			retired = append(retired, closer)
			delete(w.closers, key)
			delete(w.clients, key)
		}
	}
	if len(retired) > 0 {
		isRetired := func(c *shutdown.Closer) bool { return slices.Contains(retired, c) }
		w.publishers, w.subscribers = slices.DeleteFunc(w.publishers, isRetired), slices.DeleteFunc(w.subscribers, isRetired)
	}
	w.mu.Unlock()
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), w.job.closeDeadline())
	defer cancel()
	_ = shutdown.All(ctx, retired...) // Each closer counts and logs what it leaves.
}
