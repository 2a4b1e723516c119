package source

import (
	"fmt"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

const (
	// redeliveryMargin is the time that the service is given to deliver a message whose lease has ended.
	redeliveryMargin = 5 * time.Second
	// longestWriteMargin is the most of MaxLease that is kept for writing a window once it has closed.
	longestWriteMargin = 5 * time.Minute

	// Each move of the watermark makes Prism go through all that its groupings
	// hold, at about 2 µs an element. Unless a window closes, moves are spaced
	// so that this takes a few percent of a core, however much is held.
	pacePerMessage = 50 * time.Microsecond
	// slowestTimerPace bounds how late that makes a timer.
	slowestTimerPace = 5 * time.Second
)

// timelessOffset puts the watermark of a timeless read thousands of years ahead.
// Every element is then behind it, and holds back its step's watermark for just
// as long as it waits there, whatever its timestamp.
var timelessOffset = mtime.FromTime(time.Date(9000, time.January, 1, 0, 0, 0, 0, time.UTC))

// longestWait returns how long a message may wait for the watermark, if its
// window is to be written before its lease ends.
func (fn *readFn) longestWait() time.Duration {
	wait, _ := fn.Plan.Timing.Wait()
	spare := max(fn.Config.MaxLease-wait-fn.Config.WatermarkDelay, 0)
	return fn.Config.MaxLease - min(spare/2, longestWriteMargin)
}

// longestExtension caps the extensions of leases, if what a dead process held
// must come back before a window closes. Zero is no cap. A sixth of the wait
// keeps the extensions in proportion to the traffic, however long the windows are.
func (fn *readFn) longestExtension() time.Duration {
	if fn.Config.RemoveRedeliveries && fn.Plan.Timing.Has(ackplan.GroupHop, ackplan.OpaqueHop) {
		return 10 * time.Second // Its acks wait for checkpoints, however long the windows are.
	}
	if !fn.byWatermark() || !fn.Plan.Timing.Has(ackplan.GroupHop, ackplan.StateHop) {
		return 0
	}
	wait, lateness := fn.Plan.Timing.Wait()
	return max(((wait - lateness) / 6).Truncate(10*time.Second), 10*time.Second)
}

// resumeWatermark starts from the runner's watermark, which may come from a checkpoint.
func (t *turn) resumeWatermark() {
	if t.fn.Plan.Timeless {
		t.watermark = max(t.watermark, timelessOffset+mtime.Now())
		return
	}
	t.estimate = max(t.estimate, t.watermark)
	for _, f := range t.feeds {
		f.watermark.Raise(t.estimate.ToTime())
	}
}

// advanceEstimate moves the estimate to that of the slowest subscription.
func (t *turn) advanceEstimate() error {
	if err := t.forceBeforeLeasesEnd(); err != nil {
		return err
	}
	now, slowest := time.Now(), mtime.MaxTimestamp
	for _, f := range t.feeds {
		if f.mayHaveHidden {
			f.watermark.WaitAtStart(f.LongestHidden() + redeliveryMargin)
		}
		t.obeyForce(f, now)
		quiet, confirmed := f.Quiet()
		w := f.watermark.Advance(now, quiet, confirmed)
		f.published.Store(w.UnixMilli())
		slowest = min(slowest, mtime.FromTime(w))
	}
	t.estimate = slowest
	return nil
}

// forceBeforeLeasesEnd has the windows closed whose messages have waited nearly
// as long as they can. Otherwise they would be delivered, and counted, again.
// That is of no use to a subscription that is out of reach, whose acks cannot go.
func (t *turn) forceBeforeLeasesEnd() error {
	if !t.fn.byWatermark() || t.fn.Plan.Timeless {
		return nil
	}
	due, addedBy := mtime.MinTimestamp, time.Now().Add(-t.longestWait)
	t.ledger.each(t.reader, func(c *claim) {
		if !c.awaitsReceipt || !c.added.Before(addedBy) {
			return
		}
		if quiet, _ := c.feed.Quiet(); t.taken.messages > 0 || quiet > 0 || c.due == ackplan.AtEndOfRead {
			due = max(due, c.due)
		}
	})
	if due == ackplan.AtEndOfRead {
		return errs.Permanent(fmt.Errorf("the read of %s has not ended after %v, so the leases of what it has grouped in the global window are about to: use fixed windows, or raise %s", t.feeds[0].input.Subscription, t.longestWait, maxLeaseSetting()))
	}
	raise(&t.join.forced, due+t.lateness+1)
	return nil
}

// obeyForce moves f's watermark to where the leases of any joined read need it, even if f is out of reach.
func (t *turn) obeyForce(f *feed, now time.Time) {
	forced := min(mtime.Time(t.join.forced.Load()), mtime.FromTime(now))
	if forced <= 0 || !forced.ToTime().After(f.watermark.Current()) {
		return
	}
	f.watermark.Raise(forced.ToTime())
	if !t.warnedOfForce {
		t.warnedOfForce = true
		logs.Warn("the watermark is slow, so windows are closed before it reaches them, to keep their leases from ending; messages that come for them afterwards are late: see which producer is behind, or raise "+maxLeaseSetting(),
			"subscription", f.input.Subscription)
	}
}

func maxLeaseSetting() string { return errs.Setting("source.MaxLease", "--max-lease") }

// reportWatermark sets the watermark that the runner gets at the end of the turn.
func (t *turn) reportWatermark(moreTurns bool) {
	if t.fn.Plan.Rule != acks.WatermarkRule {
		t.watermark = t.behindCarried(t.estimate)
		if t.reported.Store(int64(t.watermark)); !moreTurns {
			t.reported.Store(int64(mtime.MaxTimestamp))
		}
		return
	}
	held, dues := 0, map[mtime.Time]bool{}
	t.ledger.each(t.reader, func(c *claim) {
		if c.awaitsReceipt { // The others wait for a file, and no grouping holds them.
			held += c.size.messages
		}
		if c.due >= t.watermark {
			dues[c.due] = true
		}
	})
	t.join.held.Add(int64(held - t.held))
	t.held = held

	next, reached := t.behindCarried(t.nextWatermark(dues)), t.behindCarried(t.estimate)
	if !moreTurns {
		next, reached = mtime.MaxTimestamp, mtime.MaxTimestamp // The runner takes the end of a read for that.
		if t.beforeClock != nil {
			dues[ackplan.AtEndOfRead] = true // No turn is left to send the probes of the final due times.
		}
	}
	t.join.reach(t.fn.Key, reached)
	// A probe is sent only when the watermark passes it, so that none has to wait in a grouping.
	for due := range dues {
		if due < next {
			t.emitProbe(due, probe{})
		}
	}
	if next > t.watermark {
		t.watermark, t.moved = next, time.Now()
	}
	t.reported.Store(int64(t.watermark))
}

func (t *turn) nextWatermark(dues map[mtime.Time]bool) mtime.Time {
	plan := &t.fn.Plan
	if plan.Timeless {
		return max(t.watermark+1, timelessOffset+mtime.Now())
	}
	next := max(min(t.estimate, t.join.slowest(plan.WaitsFor)), t.watermark)
	if dues[t.watermark] {
		next = max(next, t.watermark+1) // Late messages wait for just the next move.
	}
	for due := range dues {
		if due < next {
			raise(&t.join.wanted, due+1)
		}
	}
	pace, timers := time.Duration(t.join.held.Load())*pacePerMessage, plan.Timing.Has(ackplan.StateHop)
	if timers {
		pace = min(pace, slowestTimerPace)
	}
	wantedAt := mtime.Time(t.join.wanted.Load())
	if t.stopped.Load() && !timers && wantedAt > next && !plan.Timing.Closes(next, wantedAt) {
		next = wantedAt // Another read's late messages wait for this, and no estimate moves any more.
	}
	wanted := timers || wantedAt > t.watermark
	if !plan.Timing.Has(ackplan.GroupHop) || plan.Timing.Closes(t.watermark, next) || wanted && (t.stopped.Load() || time.Since(t.moved) >= pace) {
		return next
	}
	return t.watermark
}
