package clock

import (
	"fmt"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/message/watermark"
	"github.com/beampubsub/beampubsub/internal/status"
)

const (
	// A message is skewed if its event time is before its publish time by more than both
	// the watermark delay and leastSkew.
	leastSkew = 5 * time.Second
	// spellGap is the time without a late or skewed message that ends a spell of them.
	spellGap = 30 * time.Second
	// A spell is reported once more than notableShare of its messages are late or
	// skewed, or if skewed ones hold the watermark back. Most streams have a few.
	notableShare = 0.01
	// notableBacklog is the age from which the messages that are read show that the job is behind.
	notableBacklog = time.Minute
	// turnOverdue is several times as long as a turn lasts, with the wait for the next.
	turnOverdue = 5 * time.Second
)

// A spell is a time in which a feed has late messages, or ones whose event times are long before their publishing.
type spell struct {
	began, last            time.Time
	messages, late, skewed int
	// skew and example are those of the latest turn's most skewed message, as of skewedAt.
	skew     time.Duration
	example  string
	skewedAt time.Time
	// behindSince is when the feed began to read messages older than notableBacklog.
	// readAt is the time of the latest batch, and waited the age of its first message.
	behindSince, readAt time.Time
	waited              time.Duration
}

// watch follows the times of the messages that are new to a feed.
func (c *Clock) watch(f *Feed, m *connector.Message, late bool, now time.Time) {
	s := &f.spell
	if now != s.readAt { // Once for each batch.
		if s.readAt, s.waited = now, now.Sub(m.PublishTime); s.waited < notableBacklog {
			s.behindSince = time.Time{}
		} else if s.behindSince.IsZero() {
			s.behindSince = now
		}
	}
	if s.messages++; !c.timeMatters {
		return
	}
	skew := m.PublishTime.Sub(m.EventTime)
	skewed := skew > max(c.WatermarkDelay, leastSkew)
	if !late && !skewed {
		return
	}
	if now.Sub(s.last) >= spellGap {
		s.began, s.messages, s.late, s.skewed = now, 1, 0, 0
	}
	if s.last = now; late {
		s.late++
	}
	if skewed {
		if s.skewed++; skew > s.skew || now.Sub(s.skewedAt) >= turnOverdue {
			s.skew, s.example, s.skewedAt = skew, m.ID, now
		}
	}
}

// A view is what other goroutines see of a feed, as of the end of its latest turn.
type view struct {
	at time.Time
	// own is the feed's estimate. watermark is earlier if something else holds back the windows.
	own, watermark time.Time
	heldBy         string
	spell
	// missing counts the last run's messages that have yet to come back. Windows have
	// waited for them since waitingSince.
	missing      int
	waitingSince time.Time
	// lagging says that the feed's own messages keep its watermark far behind the clock.
	lagging bool
}

// show publishes a view of each feed, at the end of a turn.
func (c *Clock) show(feeds []*Feed, oldestCall mtime.Time) {
	now := time.Now()
	for _, f := range feeds {
		own := f.estimator.Current()
		v := &view{at: now, own: own, watermark: own, heldBy: c.explain(f.estimator.HeldBy()), spell: f.spell}
		if f.spell.waited >= turnOverdue && now.Sub(f.spell.readAt) < turnOverdue {
			v.heldBy = "a backlog: the messages that are being read were published " + status.Span(f.spell.waited) + " ago"
		}
		v.lagging = f.estimator.HeldBy() == watermark.OldestMessage && now.Sub(own) > c.WatermarkDelay+notableBacklog
		holds := func(at mtime.Time, what string) {
			if at > 0 && at.ToTime().Add(time.Second).Before(v.watermark) {
				v.watermark, v.heldBy = at.ToTime(), what
			}
		}
		for _, other := range feeds {
			holds(mtime.FromTime(other.estimator.Current()), "the subscription "+other.from.Name()+", which the same read takes from")
		}
		holds(c.join.slowest(c.Plan.WaitsFor), "another read, whose messages meet these in a step")
		if c.timeMatters {
			holds(oldestCall, "a call that has not ended, for a message of that time")
		}
		switch {
		case c.waiting:
			v.heldBy, v.missing, v.waitingSince = "the wait at a start, for the messages that the last run held", c.missing.Messages, c.began
		case c.Plan.Rule != "" && !c.Plan.Timing.Has(ackplan.GroupHop, ackplan.StateHop):
			v.heldBy += " (no step waits for it)"
		}
		f.view.Store(v)
	}
}

func (c *Clock) explain(h watermark.Hold) string {
	switch h {
	case watermark.OldestMessage:
		return "the oldest event time among the messages that came lately"
	case watermark.Delay:
		return fmt.Sprintf("the watermark delay of %v, behind the newest message", c.WatermarkDelay)
	case watermark.Backlog:
		return "a backlog, whose messages come in no order"
	case watermark.Idle:
		return fmt.Sprintf("the watermark delay of %v, behind the clock, since no messages are coming", c.WatermarkDelay)
	case watermark.OnlyLate:
		return "late messages, which are all that is coming"
	case watermark.Unheard:
		return "the subscription, which is not answering or not being read"
	default:
		return "the start, since too little has been read to tell"
	}
}

// Status returns the feed's watermark, and adds its problems to r. Any goroutine may call it.
func (f *Feed) Status(r *status.Report) status.Watermark {
	v := f.view.Load()
	w := status.Watermark{HeldBy: v.heldBy}
	if r.Time.Sub(v.at) >= turnOverdue {
		w.HeldBy = "the steps or the runner, which have not let the read go on for " + status.Span(r.Time.Sub(v.at))
	}
	if !v.watermark.IsZero() {
		w.Time, w.LagSeconds = v.watermark.UTC(), status.Seconds(r.Time.Sub(v.watermark))
	}
	name := f.from.Name()
	add := func(kind status.Kind, since time.Time, format string, args ...any) {
		r.Add(status.Problem{Kind: kind, Since: since, Subscription: name, What: fmt.Sprintf(format, args...)})
	}
	if v.missing > 0 {
		add(status.Recovering, v.waitingSince, "No window closes until %d messages of %s have come back, which the last run held.", v.missing, name)
	}
	isRecent, notable := r.Time.Sub(v.last) < spellGap, int(notableShare*float64(v.messages))
	switch {
	case isRecent && v.skewed > 0 && (v.skewed > notable || v.lagging):
		effect := "They hold the watermark back, so windows close that much later."
		if v.late > 0 {
			effect = "They come too late for the watermark, after their windows may have been written."
		}
		add(status.LateInput, v.began, "A producer's clock is behind by %s, or it sends old events: %d of the last %d messages of %s have event times long before they were published, such as message %s. %s",
			status.Span(v.skew), v.skewed, v.messages, name, v.example, effect)
	case isRecent && v.late > notable:
		add(status.LateInput, v.began, "Input is late: %d of the last %d messages of %s came after the watermark had passed their times.", v.late, v.messages, name)
	case !v.behindSince.IsZero() && r.Time.Sub(v.readAt) < turnOverdue:
		add(status.LateInput, v.behindSince, "The job is behind: it is reading messages of %s that were published %s ago.", name, status.Span(v.waited))
	}
	return w
}
