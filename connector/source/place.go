package source

import (
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// placement is where in event time a message is emitted.
type placement struct {
	// at is the element's timestamp, and due that of its claim.
	at, due mtime.Time
	// late says that its own time is behind the watermark.
	late   bool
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

// place keeps a message at its own time wherever the steps that follow allow that.
func (t *turn) place(m *connector.Message, now time.Time) placement {
	plan, keepLate := &t.fn.Plan, t.fn.Config.KeepLateTimestamps
	p := placement{at: mtime.FromTime(m.EventTime)}
	p.late = p.at < t.estimate
	if len(plan.Timing) == 0 && p.late && !keepLate {
		p.at = t.estimate // Windows that the plan does not know of may follow.
	}
	if len(plan.Timing) == 0 && !t.fn.byWatermark() {
		return p
	}

	watermark := t.watermark
	if plan.Timeless {
		watermark = t.estimate
	}
	due, taken := plan.Timing.Follow(p.at, watermark)
	switch {
	case !taken && keepLate && !plan.KeepsOwnWindows:
		p.mishap = leftToBeDropped
	case !taken:
		p.at, p.mishap = max(t.estimate, watermark), movedForward
	case t.outlastsLease(p.at, due, mtime.FromTime(now)):
		p.at, p.mishap = mtime.FromTime(now), movedBack
	}
	if p.mishap == movedForward || p.mishap == movedBack {
		due, _ = plan.Timing.Follow(p.at, watermark)
	}
	if plan.KeepsOwnWindows {
		p.mishap = inItsWindow
	}
	switch {
	case plan.Timeless:
		p.due = t.watermark
	case t.beforeClock != nil:
		p.due, _ = t.beforeClock.Follow(p.at, watermark)
	default:
		p.due = due
	}
	return p
}

// outlastsLease reports whether a message from the future would have to be held
// too long, since the watermark never passes the clock.
func (t *turn) outlastsLease(at, due, now mtime.Time) bool {
	if at <= now || !t.fn.byWatermark() || t.fn.Plan.Timeless || due == ackplan.AtEndOfRead {
		return false
	}
	return due+t.lateness-now > mtime.FromDuration(t.longestWait-t.fn.Config.WatermarkDelay)
}

func (m mishap) explain() string {
	allow := "allow for such messages with beam.AllowedLateness, or raise " + errs.Setting("source.WatermarkDelay", "--watermark-delay")
	switch m {
	case movedForward:
		return "messages came after their windows had closed, and were moved to later ones: " + allow
	case movedBack:
		return "messages were too far in the future to be held until their windows close, and were moved to earlier ones: mend the producer's clock, or raise " +
			maxLeaseSetting()
	default:
		return "messages came after their windows had closed, so Beam drops them, and they are acked: leave out source.KeepLateTimestamps, " + allow
	}
}

// noteMishap counts a message that is not in its own window, and logs the first of each kind.
func (f *feed) noteMishap(m *connector.Message, p placement) {
	if p.mishap == leftToBeDropped {
		f.metrics.DroppedLate.Inc()
	} else {
		f.metrics.Moved.Inc()
	}
	if f.mishaps[p.mishap].Add(1) == 1 {
		logs.Warn(p.mishap.explain(), "subscription", f.input.Subscription, "first", m.ID, "eventTime", m.EventTime, "watermark", f.watermark.Current())
	}
}

// sumUpMishaps logs, as a feed closes, how many there were of each kind.
func (f *feed) sumUpMishaps() {
	for kind := range mishaps {
		if n := f.mishaps[kind].Load(); n > 0 {
			logs.Warn(kind.explain(), "subscription", f.input.Subscription, "total", n)
		}
	}
}

// warnOfAttempts warns once if a stop will use up delivery attempts.
func (f *feed) warnOfAttempts(m *connector.Message) {
	if m.DeliveryAttempt == 0 || !f.reader.fn.Plan.HandsBack || f.warnedOfAttempts {
		return
	}
	f.warnedOfAttempts = true
	logs.Warn("the subscription has a dead-letter policy, and each stop hands open windows back, which uses up one delivery attempt of their messages: keep the policy's maximum well above the stops that one window can see, or use "+
		errs.Setting("pipelines.AtStop(pipelines.FireWindows)", "--at-stop fire"), "subscription", f.input.Subscription)
}
