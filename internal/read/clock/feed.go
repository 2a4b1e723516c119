package clock

import (
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/cespare/xxhash/v2"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/watermark"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// A Feed is what a clock knows of one subscription.
type Feed struct {
	// Endangered says that the process may soon die again.
	Endangered bool

	from      *subscriber.Subscriber
	metrics   *metrics.Source
	estimator *watermark.Estimator
	// hash is that of the subscription's name, and idHash that of the name and the IDAttribute.
	hash, idHash uint64
	// dueByAttempt is the latest due time of its messages of each delivery attempt.
	dueByAttempt map[int]mtime.Time
	// mayHaveHidden says that a dead process may hold messages of windows that this one could close, and no record lists them.
	mayHaveHidden bool
	spell         spell
	view          atomic.Pointer[view]
	untrack       func()
	mishaps       [mishaps]atomic.Int64
}

// NewFeed returns a feed, which must be closed.
func (c *Clock) NewFeed(from *subscriber.Subscriber, mayHaveHidden bool) *Feed {
	f := &Feed{
		from: from, metrics: metrics.ForSource(from.Name()), estimator: watermark.New(c.WatermarkDelay), mayHaveHidden: mayHaveHidden && c.Record == nil,
		hash: xxhash.Sum64String(from.Name()), idHash: xxhash.Sum64String(from.Name() + " " + c.IDAttribute), dueByAttempt: map[int]mtime.Time{},
	}
	f.estimator.Brisk = c.Record != nil
	f.view.Store(&view{at: time.Now(), heldBy: c.explain(watermark.Start)})
	f.untrack = f.metrics.WatermarkLag.Track(func() time.Time { return f.view.Load().own })
	return f
}

// MayHideFor returns how much longer the feed must be read before all that a dead
// process held has come again.
func (f *Feed) MayHideFor() time.Duration {
	return f.from.LongestHidden() + f.from.Policy().Backoff + time.Second - f.estimator.ReadFor()
}

func (f *Feed) keyOf(m *connector.Message) progress.Key {
	return progress.KeyOf(f.hash, m.ID, m.PublishTime)
}

// Close logs, and so can block.
func (f *Feed) Close() {
	f.untrack()
	f.sumUpMishaps()
}
