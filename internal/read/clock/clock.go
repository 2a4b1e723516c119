// Package clock keeps a reader's watermark, and says where in event time each message goes.
package clock

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/read/progress"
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
	// gatherLate is for how long late messages are gathered in one part.
	gatherLate = 2 * time.Second
)

// timelessOffset puts the watermark of a timeless read thousands of years ahead.
// Every element is then behind it, and holds back its step's watermark for just
// as long as it waits there, whatever its timestamp.
var timelessOffset = mtime.FromTime(time.Date(9000, time.January, 1, 0, 0, 0, 0, time.UTC))

// The reader of a job whose groups wait for checkpoints lingers once it has no more
// to read. It puts its watermark past every window but the global one, and keeps
// moving that watermark until the job is drained.
//
// A group that waits holds back its step's watermark. Beam's Flink runner forgets a
// watermark that it has held back, so if the reader ended, that step and those after
// it would wait for ever for another watermark.
var lingerFrom = mtime.FromTime(worker.EndOfTime)

// Settings are the read's key, its plan and its options.
type Settings struct {
	Key                      string
	Plan                     ackplan.ReadPlan
	MaxLease, WatermarkDelay time.Duration
	KeepLateTimestamps       bool
	IDAttribute              string
	DuplicateHorizon         time.Duration
	// HeldMessages and HeldBytes limit what waits for the watermark.
	HeldMessages, HeldBytes int
	// Record is nil unless the plan says that the read is recorded.
	Record *progress.Read
}

// A Clock belongs to one reader, and is for the goroutine that runs its turns.
type Clock struct {
	Settings
	// Watermark is the watermark that the runner has. The end of a turn moves it.
	Watermark mtime.Time

	// closed is the watermark under which messages are taken. The runner's watermark is
	// behind closed while a call is open, and during the wait at a start.
	closed mtime.Time
	// gathering is when a message first began to wait for just the next move of closed.
	gathering time.Time
	// latest is the entry of the turn's latest new message.
	latest entry
	id     [1]progress.Key

	dues *acks.Dues
	join *join
	// reported is Watermark, and probed the time of the latest probe, for other goroutines.
	reported, probed atomic.Int64
	recovery
	pressure
	// These are worked out from the plan once. longestWait is how long a message may
	// wait for the watermark, if its window is to be written before its lease ends.
	beforeClock           ackplan.Timing
	longestWait           time.Duration
	lateness              mtime.Time
	gatherFor             time.Duration
	timeMatters, hasState bool

	// estimate is the watermark of the slowest feed. The runner's watermark may be
	// behind it. moved is when the runner's last moved.
	estimate mtime.Time
	moved    time.Time
	// held is the reader's part of join.held.
	held      int
	hurryOnce sync.Once
}

// New returns the clock of a reader on b's worker.
func New(b *worker.Bundle, s Settings) *Clock {
	wait, lateness := s.Plan.Timing.Wait()
	spare := max(s.MaxLease-wait-s.WatermarkDelay, 0)
	c := &Clock{
		Settings: s, dues: worker.SharedBy(b, s.Key, s.newDues), join: worker.SharedBy(b, cmp.Or(s.Plan.Join, s.Key), newJoin),
		beforeClock: s.Plan.Timing.BeforeClock(), longestWait: s.MaxLease - min(spare/2, longestWriteMargin),
		lateness: mtime.FromDuration(lateness), gatherFor: cmp.Or(s.Plan.Timing.EarlyEvery(), gatherLate),
		timeMatters: s.Plan.Timing.Matters(), hasState: s.Plan.Timing.Has(ackplan.StateHop),
		estimate: mtime.MinTimestamp, closed: mtime.MinTimestamp,
	}
	c.reported.Store(int64(mtime.MinTimestamp))
	c.probed.Store(int64(mtime.MinTimestamp))
	if s.Record != nil {
		c.closed, c.waiting, c.began, c.missing = s.Record.Floor(), true, time.Now(), s.Record.Missing()
	}
	return c
}

// newDues returns the Watermark holds of a read, which its probes find in the worker.
func (s Settings) newDues() *acks.Dues {
	dues := new(acks.Dues)
	if s.Plan.Timing.BeforeClock() != nil {
		dues.Postpone = func(passed mtime.Time) mtime.Time { return s.Plan.Timing.Follow(passed, passed, false).Due }
	}
	if s.Record != nil {
		dues.Record = func(t mtime.Time) { s.Record.Advance(t, dues.Postpone) }
	}
	return dues
}

func (c *Clock) holdsAcks() bool { return c.Plan.Rule == acks.WatermarkRule }

// LongestExtension caps the extensions of leases, if what a dead process held
// must come back before a window closes. Zero is no cap. A sixth of the wait
// keeps the extensions in proportion to the traffic, however long the windows are.
func (c *Clock) LongestExtension(removesRedeliveries bool) time.Duration {
	if removesRedeliveries {
		return 10 * time.Second // Such a read's acks wait for checkpoints, however long the windows are.
	}
	if !c.holdsAcks() || !c.Plan.Timing.Has(ackplan.GroupHop, ackplan.StateHop) {
		return 0
	}
	wait, lateness := c.Plan.Timing.Wait()
	return max(((wait - lateness) / 6).Truncate(10*time.Second), 10*time.Second)
}

// BeginTurn starts from the runner's watermark, which may come from a checkpoint.
// It reports whether the reader lingers, which is then all that its turn does.
func (c *Clock) BeginTurn(runners mtime.Time, feeds []*Feed) (lingers bool) {
	switch c.Watermark = runners; {
	case runners >= lingerFrom: // After a restart too, since whatever was read then would be late.
		c.Watermark = runners.Add(time.Second) // The runner keeps only whole seconds.
		return true
	case c.Plan.Timeless:
		c.Watermark = max(runners, timelessOffset+mtime.Now())
	default:
		c.estimate = max(c.estimate, runners)
		for _, f := range feeds {
			f.estimator.Raise(c.estimate.ToTime())
		}
	}
	if c.Record == nil {
		c.closed = c.Watermark
	} else if c.waiting {
		c.Record.EndTurn(0, 0) // Write to the record now, so that a crash shows from the first message on.
	}
	c.closed, c.latest.own = max(c.closed, c.Watermark), mtime.MinTimestamp
	return false
}

// Linger makes the reader linger from its next turn on.
func (c *Clock) Linger() { c.Watermark = lingerFrom }

// Passed returns the messages whose acks still wait for the writes, although the
// read's own watermark has passed them. Any goroutine may call it.
func (c *Clock) Passed() (passed acks.Load) {
	reported := mtime.Time(c.reported.Load())
	for w := range c.dues.All {
		if w.Due < reported {
			passed.Add(w.Load)
		}
	}
	return passed
}

// Marking reports whether the record has yet to hear of windows that have closed. Any goroutine may call it.
func (c *Clock) Marking() bool {
	return c.Record != nil && c.Record.Mark() < mtime.Time(c.probed.Load())
}

// Estimate takes the Watermark holds of a turn that has emitted its last message,
// and moves the estimate to that of the slowest feed.
func (c *Clock) Estimate(turn *acks.Turn, feeds []*Feed, tookAny bool) error {
	if c.Plan.Timeless {
		turn.AllDueAt(c.Watermark)
	}
	c.dues.Add(turn)
	if err := c.forceBeforeLeasesEnd(tookAny); err != nil {
		return err
	}
	now, slowest := time.Now(), mtime.MaxTimestamp
	for _, f := range feeds {
		if f.mayHaveHidden {
			f.estimator.WaitAtStart(f.from.LongestHidden() + redeliveryMargin)
		}
		c.obeyForce(f, now)
		quiet, confirmed := f.from.Quiet()
		w := f.estimator.Advance(now, quiet, confirmed)
		slowest = min(slowest, mtime.FromTime(w))
	}
	if c.estimate = slowest; c.Record != nil {
		c.writeDown(feeds)
		c.watchAttempts(feeds)
	}
	return nil
}

// forceBeforeLeasesEnd closes the windows whose messages have waited nearly as long
// as their leases allow. Otherwise the messages would be delivered again, for ever
// if the watermark is stuck. It passes over a subscription that is out of reach,
// whose acks cannot go, and leases that have ended, whose messages the record will
// know when they come again.
func (c *Clock) forceBeforeLeasesEnd(tookAny bool) error {
	if !c.Plan.Recorded() {
		return nil
	}
	due, since := mtime.MinTimestamp, time.Now().Add(-c.longestWait)
	for w := range c.dues.All {
		if !w.Since.Before(since) {
			break
		}
		if w.Due == ackplan.AtEndOfRead {
			return errs.Permanent(fmt.Errorf("the read of %s has not ended after %v, so the leases of what it has grouped in the global window are about to: use fixed windows, or raise source.MaxLease", w.From.Name(), c.longestWait))
		}
		if quiet, _ := w.From.Quiet(); (tookAny || quiet > 0) && time.Since(w.Since) < c.MaxLease {
			due = max(due, w.Due)
		}
	}
	raise(&c.join.forced, due+c.lateness+1)
	return nil
}

// obeyForce moves f's watermark to where the leases of any joined read need it, even if f is out of reach.
func (c *Clock) obeyForce(f *Feed, now time.Time) {
	forced := min(mtime.Time(c.join.forced.Load()), mtime.FromTime(now))
	if forced <= 0 || !forced.ToTime().After(f.estimator.Current()) {
		return
	}
	f.estimator.Raise(forced.ToTime())
	c.noteEarly(f, "the watermark is slow, so windows are closed before it reaches them, to keep their leases from ending; messages that come for them afterwards are late: see which producer is behind, or raise source.MaxLease")
}

// EndTurn sets the watermark that the runner gets, no later than the time of the
// oldest open call. It returns the due times that the new watermark passes, each of
// which needs a probe. Probes are sent no earlier, so that none has to wait in a
// grouping.
func (c *Clock) EndTurn(feeds []*Feed, oldestCall mtime.Time, stopped, moreTurns bool) (probes []mtime.Time) {
	limit := max(oldestCall, c.Watermark)
	switch {
	case c.Plan.Timeless:
		limit = mtime.MaxTimestamp
	case c.waiting && moreTurns:
		limit = c.Watermark
	case c.waiting:
		c.endWait(feeds[0].from.Name())
	}
	next, reached := min(c.estimate, limit), min(c.estimate, limit)
	if c.Plan.Exact { // The runner keeps whole seconds. Rounding also makes all readers give their late messages the same few parts.
		next = rows.Floor(next, mtime.FromDuration(time.Second))
	}
	dues := map[mtime.Time]bool{}
	if c.holdsAcks() {
		held := 0
		for w := range c.dues.All {
			if held += w.Messages; w.Due >= c.Watermark {
				dues[w.Due] = true
			}
		}
		c.join.held.Add(int64(held - c.held))
		if closed := c.nextClosed(dues, stopped); closed > c.closed && !c.waiting {
			c.closed, c.gathering = closed, time.Time{}
		}
		c.held, next = held, min(c.closed, limit)
	}
	if !moreTurns {
		next, reached = mtime.MaxTimestamp, mtime.MaxTimestamp // When a read ends, the runner moves its watermark to the end of time.
		if c.beforeClock != nil {
			dues[ackplan.AtEndOfRead] = true // No turn is left to send the probes of the final due times.
		}
	} else if c.Record != nil && next > c.Watermark && c.held > 0 {
		dues[next-1] = true // Rows may be written now whose messages are due later.
		c.probed.Store(int64(next - 1))
	}
	c.join.reach(c.Key, reached)
	for due := range dues {
		if due < next {
			probes = append(probes, due)
		}
	}
	if next > c.Watermark {
		c.Watermark, c.moved = next, time.Now()
	}
	c.reported.Store(int64(c.Watermark))
	c.show(feeds, oldestCall)
	return probes
}

func (c *Clock) nextClosed(dues map[mtime.Time]bool, stopped bool) mtime.Time {
	plan := &c.Plan
	if plan.Timeless {
		return max(c.closed+1, timelessOffset+mtime.Now())
	}
	next, hurry := max(min(c.estimate, c.join.slowest(plan.WaitsFor)), c.closed), stopped || c.pressed
	if dues[c.closed] {
		c.gather()
	}
	if !c.gathering.IsZero() && (hurry || time.Since(c.gathering) >= c.gatherFor) {
		next = max(next, c.closed+1)
		raise(&c.join.wanted, c.closed+1)
	}
	for due := range dues {
		if due > c.closed && due < next {
			raise(&c.join.wanted, due+1)
		}
	}
	pace := time.Duration(c.join.held.Load()) * pacePerMessage
	if c.hasState {
		pace = min(pace, slowestTimerPace)
	}
	wantedAt := mtime.Time(c.join.wanted.Load())
	if wantedAt > next && (!c.hasState || wantedAt == next+1) && !plan.Timing.Closes(next, wantedAt) {
		next = wantedAt // Another read's late messages wait for this.
	}
	wanted := c.hasState || wantedAt > c.closed
	if !plan.Timing.Has(ackplan.GroupHop) || plan.Timing.Closes(c.closed, next) || wanted && (hurry || time.Since(c.moved) >= pace) {
		return next
	}
	return c.closed
}

// gather notes that a message waits for just the next move of the watermark. That
// move comes within gatherFor.
func (c *Clock) gather() {
	if c.gathering.IsZero() {
		c.gathering = time.Now()
	}
}

// watchAttempts finds the windows that a stop must fire. To hand them back would
// leave their messages too few deliveries under a dead-letter policy: one attempt is
// kept for a crash.
func (c *Clock) watchAttempts(feeds []*Feed) {
	for _, f := range feeds {
		for attempt, due := range f.dueByAttempt {
			if due < c.closed {
				delete(f.dueByAttempt, attempt)
			} else if attempt >= f.from.Policy().Attempts-1 {
				raise(&c.join.lastChance, due)
			}
		}
	}
}

// HandsBack reports whether a stop must leave the open windows unfired.
func (c *Clock) HandsBack(feeds []*Feed) bool {
	if lastChance := mtime.Time(c.join.lastChance.Load()); c.Plan.HandsBack && !c.MustWait() && lastChance > 0 && lastChance >= c.closed {
		c.noteEarly(feeds[0], "this stop fires the open windows, as parts, since to hand them back would use up their messages' attempts under the dead-letter policy: for whole windows, raise its maximum")
		return false
	}
	return c.Plan.HandsBack || c.MustWait()
}
