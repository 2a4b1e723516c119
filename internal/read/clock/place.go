package clock

import (
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/watermark"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// Placement is where in event time a message is emitted.
type Placement struct {
	// At is the element's timestamp, and Due the time that its Watermark hold waits for, if it has one.
	At, Due mtime.Time
	// Late says that its own time is behind the watermark.
	Late   bool
	mishap mishap
}

// mishap is why a message does not count in its own window.
type mishap int

const (
	inItsWindow     mishap = iota
	movedForward           // Its window has closed.
	movedBack              // Its window will not close before its lease ends.
	leftToBeDropped        // Its window has closed, and KeepLateTimestamps is set.
	mishaps
)

// Place is for each message of f that is about to be emitted.
func (c *Clock) Place(f *Feed, m *connector.Message, now time.Time) Placement {
	p := c.place(m, now)
	f.estimator.Observe(m.EventTime, m.PublishTime, now)
	if p.mishap != inItsWindow {
		f.noteMishap(m, p)
	}
	return p
}

// place keeps a message at its own time wherever the steps that follow allow that.
func (c *Clock) place(m *connector.Message, now time.Time) Placement {
	plan, keepLate := &c.Plan, c.KeepLateTimestamps
	p := Placement{At: mtime.FromTime(m.EventTime)}
	p.Late = p.At < c.estimate
	if len(plan.Timing) == 0 && p.Late && !keepLate {
		p.At = c.estimate // Windows that the plan does not know of may follow.
	}
	if len(plan.Timing) == 0 && !c.holdsAcks() {
		return p
	}

	watermark := c.Watermark
	if plan.Timeless {
		watermark = c.estimate
	}
	due, taken := plan.Timing.Follow(p.At, watermark)
	switch {
	case !taken && keepLate && !plan.KeepsOwnWindows:
		p.mishap = leftToBeDropped
	case !taken:
		p.At, p.mishap = max(c.estimate, watermark), movedForward
	case c.outlastsLease(p.At, due, mtime.FromTime(now)):
		p.At, p.mishap = mtime.FromTime(now), movedBack
	}
	if p.mishap == movedForward || p.mishap == movedBack {
		due, _ = plan.Timing.Follow(p.At, watermark)
	}
	if plan.KeepsOwnWindows {
		p.mishap = inItsWindow
	}
	if p.Due = due; c.beforeClock != nil {
		p.Due, _ = c.beforeClock.Follow(p.At, watermark)
	}
	return p
}

// outlastsLease reports whether a message from the future would have to be held
// too long, since the watermark never passes the clock.
func (c *Clock) outlastsLease(at, due, now mtime.Time) bool {
	if at <= now || !c.ByEventTime() || due == ackplan.AtEndOfRead {
		return false
	}
	return due+c.lateness-now > mtime.FromDuration(c.longestWait-c.WatermarkDelay)
}

func (m mishap) explain() string {
	allow := "allow for such messages with beam.AllowedLateness, or raise source.WatermarkDelay"
	switch m {
	case movedForward:
		return "messages came after their windows had closed, and were moved to later ones: " + allow
	case movedBack:
		return "messages were too far in the future to be held until their windows close, and were moved to earlier ones: mend the producer's clock, or raise source.MaxLease"
	default:
		return "messages came after their windows had closed, so Beam drops them, and they are acked: leave out source.KeepLateTimestamps, " + allow
	}
}

// noteMishap counts a message that is not in its own window, and logs the first of each kind.
func (f *Feed) noteMishap(m *connector.Message, p Placement) {
	if p.mishap == leftToBeDropped {
		f.metrics.DroppedLate.Inc()
	} else {
		f.metrics.Moved.Inc()
	}
	if f.mishaps[p.mishap].Add(1) == 1 {
		logs.Warn(p.mishap.explain(), "subscription", f.from.Name(), "first", m.ID, "eventTime", m.EventTime, "watermark", f.estimator.Current())
	}
}

// sumUpMishaps logs, as a feed closes, how many there were of each kind.
func (f *Feed) sumUpMishaps() {
	for kind := range mishaps {
		if n := f.mishaps[kind].Load(); n > 0 {
			logs.Warn(kind.explain(), "subscription", f.from.Name(), "total", n)
		}
	}
}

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
