package clock

import (
	"sync/atomic"
	"time"

	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/watermark"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// A Feed is what a clock knows of one subscription.
type Feed struct {
	from      *subscriber.Subscriber
	metrics   *metrics.Source
	estimator *watermark.Estimator
	// mayHaveHidden says that a dead process may hold messages of windows that this one could close.
	mayHaveHidden bool
	// published is the watermark in Unix milliseconds, for scrapes; 0 is none.
	published atomic.Int64
	untrack   func()
	mishaps   [mishaps]atomic.Int64
}

// NewFeed returns a feed, which must be closed.
func (c *Clock) NewFeed(from *subscriber.Subscriber, mayHaveHidden bool) *Feed {
	f := &Feed{from: from, metrics: metrics.ForSource(from.Name()), estimator: watermark.New(c.WatermarkDelay), mayHaveHidden: mayHaveHidden}
	f.untrack = f.metrics.WatermarkLag.Track(func() time.Time {
		if millis := f.published.Load(); millis > 0 {
			return time.UnixMilli(millis)
		}
		return time.Time{}
	})
	return f
}

// Close logs, and so can block.
func (f *Feed) Close() {
	f.untrack()
	f.sumUpMishaps()
}
