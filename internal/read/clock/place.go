package clock

import (
	"cmp"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// Placement is where in event time a message is emitted.
type Placement struct {
	// At and Pane are the element's. The watermark must not pass Until before the read's own steps are done with it.
	At, Until mtime.Time
	Pane      typex.PaneInfo
	// Due is the time that the message's Watermark hold waits for. It has such a hold
	// only if Waits is set.
	Due   mtime.Time
	Waits bool
	// Late says that the message's own time is behind the watermark.
	Late bool
	// Duplicate and Repeat keep the message out of the windows: a duplicate for its
	// IDAttribute, and a repeat since it has been counted already.
	Duplicate, Repeat bool
}

// mishap is why a message does not count in its own window.
type mishap int

const (
	inItsWindow     mishap = iota
	movedForward           // Its window has closed, and no stamp would reach its grouping.
	movedBack              // Its window will not close before its lease ends, and it cannot be hurried.
	leftToBeDropped        // Its window has closed, and KeepLateTimestamps is set.
	repeated               // It has been counted already.
	mishaps
)

// Place says where m goes. m is the turn's current message, and comes from f.
func (c *Clock) Place(f *Feed, m *connector.Message, now time.Time, turn *acks.Turn) Placement {
	p := c.place(f, m, now, turn)
	c.watch(f, m, p.Late, now)
	return p
}

func (c *Clock) place(f *Feed, m *connector.Message, now time.Time, turn *acks.Turn) Placement {
	own := mtime.FromTime(m.EventTime)
	if c.Record != nil {
		return c.placeByRecord(f, m, own, now, turn)
	}
	if turn.IsDuplicate(m, now) {
		return Placement{Duplicate: true}
	}
	f.estimator.Observe(m.EventTime, m.PublishTime, now)
	p := Placement{At: own, Until: own, Pane: typex.NoFiringPane(), Late: own < c.estimate}
	if p.Late || c.timeMatters {
		e := c.enterNew(f, m, own, now)
		if p.At, p.Until = e.at, e.at; c.Plan.Exact {
			p.Pane = c.stamp(&e.Entry, progress.Key{}).Pane(typex.PaneOnTime)
		}
	}
	return p
}

func (c *Clock) placeByRecord(f *Feed, m *connector.Message, own mtime.Time, now time.Time, turn *acks.Turn) Placement {
	key, ids, published := f.keyOf(m), c.idsOf(f, m), m.PublishTime
	known, state := c.Record.Look(key)
	// The turn remembers each ID that it is asked about, and so must not hear of a duplicate that comes again.
	duplicate := !state.Counted() && (turn.IsDuplicate(m, now) || c.firstCopy(ids).Counted())
	if state != progress.Unknown {
		// A message that comes again says nothing of a backlog, and whether it is a
		// duplicate was settled before.
		published, duplicate = now, false
	}
	f.estimator.Observe(m.EventTime, published, now)
	var e *entry
	switch {
	case state.Counted():
		f.noteMishap(m, repeated)
		pane := rows.Stamp{Taken: c.closed, Flags: rows.OfMessage | rows.Repeat}.Pane(typex.PaneOnTime)
		return Placement{At: own, Until: mtime.MaxTimestamp, Pane: pane, Due: max(known.Due, c.closed), Waits: state == progress.Held, Repeat: true}
	case duplicate: // Note it, or after a restart it could be taken for the first copy.
		c.Record.Note(key, progress.Entry{Due: c.enter(own, now, c.full).Due, Written: true})
		return Placement{Duplicate: true}
	// The process keeps dying, so write a redelivered message at once, before the next
	// death. Not if an earlier run may have written it in a row.
	case f.Endangered && m.DeliveryAttempt > 1 && c.Plan.Timing.CanHurry() && (state != progress.Replay || known.First > c.Record.BegunEarlier()):
		e = new(c.enter(own, now, true))
		c.hurryOnce.Do(func() {
			c.noteEarly(f, "messages that have come again are written at once, as parts of their windows, since more deaths would use up their attempts under the dead-letter policy")
		})
	case state == progress.Replay:
		if e = new(c.complete(own, known, inItsWindow)); c.hasState { // A stateful step may take it for new, so it must also be due as a new message would be.
			known.Taken = c.closed
			e.Due = max(e.Due, c.complete(own, known, inItsWindow).Due)
		}
	default:
		e = c.enterNew(f, m, own, now)
	}
	p := c.note(f, m, key, ids, e)
	p.Late = own < c.estimate && state == progress.Unknown
	return p
}

// note writes down that m goes where e says.
func (c *Clock) note(f *Feed, m *connector.Message, key progress.Key, ids []progress.Key, e *entry) Placement {
	if c.Record.Note(key, e.Entry, ids...); e.First == c.closed {
		c.gather()
	}
	if m.DeliveryAttempt > 0 {
		f.dueByAttempt[m.DeliveryAttempt] = max(f.dueByAttempt[m.DeliveryAttempt], e.Due)
	}
	return Placement{At: e.at, Until: max(min(e.at, e.First), e.Taken), Pane: c.stamp(&e.Entry, key).Pane(typex.PaneOnTime), Due: e.Due, Waits: true}
}

// Closed returns the watermark that the runner would have if no call held it back.
func (c *Clock) Closed() mtime.Time { return c.closed }

// Withdraw takes m out of its windows and reports true, if m can still count in them
// later, as a late message does. Nothing that was made from m may have reached them.
func (c *Clock) Withdraw(f *Feed, m *connector.Message) bool {
	if c.Record == nil {
		return false
	}
	e, state := c.Record.Look(f.keyOf(m))
	// A row that an earlier run may have written must come again with all its messages.
	if state != progress.Held || e.First <= c.Record.BegunEarlier() || e.Moved != 0 || e.Drops ||
		c.Plan.Timing.Follow(mtime.FromTime(m.EventTime), c.closed.Add(c.MaxLease), false).Blocked {
		return false
	}
	c.Omit(f, m)
	return true
}

// Readmit places a message that was withdrawn. It is a Repeat if its lease has ended meanwhile, and it was read again.
func (c *Clock) Readmit(f *Feed, m *connector.Message) Placement {
	key := f.keyOf(m)
	if known, state := c.Record.Look(key); state.Counted() {
		return Placement{Due: max(known.Due, c.closed), Repeat: true}
	}
	return c.note(f, m, key, c.idsOf(f, m), new(c.complete(mtime.FromTime(m.EventTime), progress.Entry{Taken: c.closed}, inItsWindow)))
}

// An entry is where the messages of one event time go.
type entry struct {
	progress.Entry
	own, at mtime.Time
	mishap  mishap
}

// enterNew is enter with a cache of one entry, since many messages share a millisecond.
func (c *Clock) enterNew(f *Feed, m *connector.Message, own mtime.Time, now time.Time) *entry {
	if c.latest.own != own {
		c.latest = c.enter(own, now, c.full)
	}
	if c.latest.mishap != inItsWindow && !c.Plan.KeepsOwnWindows {
		f.noteMishap(m, c.latest.mishap)
	}
	return &c.latest
}

// complete adds to e what follows from its stamp and its timestamp.
func (c *Clock) complete(own mtime.Time, e progress.Entry, what mishap) entry {
	at := cmp.Or(e.Moved, own)
	course := c.Plan.Timing.Follow(at, e.Taken, e.Hurried)
	if e.First, e.Due, e.Provisional = course.First, course.Due, c.beforeClock != nil; e.Provisional {
		e.Due = c.beforeClock.Follow(at, e.Taken, false).Due
	}
	if e.Due == at { // So that nearby messages share an entry and an ack.
		e.Due = rows.RoundUp(at)
	}
	if !c.timeMatters {
		e.First = e.Due
	}
	return entry{e, own, at, what}
}

func (c *Clock) stamp(e *progress.Entry, key progress.Key) rows.Stamp {
	s := rows.Stamp{Taken: e.Taken, Flags: rows.OfMessage}
	if e.Hurried {
		s.Flags |= rows.Hurried
	}
	if e.Drops {
		s.Flags |= rows.DropsIfLate
	}
	if c.hasState {
		s.Detail = int64(key.Hash & rows.DetailMask)
	}
	return s
}

// enter keeps a new message at its own time wherever the steps that follow allow that.
func (c *Clock) enter(own mtime.Time, now time.Time, hurry bool) entry {
	timing, keepLate, what := c.Plan.Timing, c.KeepLateTimestamps, inItsWindow
	e := progress.Entry{Taken: c.closed, Hurried: hurry && timing.CanHurry()}
	if c.Plan.Timeless {
		e.Taken = c.estimate
	}
	course := timing.Follow(own, e.Taken, e.Hurried)
	if c.outlastsLease(own, course.Due, mtime.FromTime(now)) && timing.CanHurry() {
		e.Hurried, course = true, timing.Follow(own, e.Taken, true)
	}
	switch {
	case !c.timeMatters && own < c.estimate && !keepLate:
		e.Moved = c.estimate // Windows that the plan does not know of may follow.
	// After windows were closed early the watermark can be ahead of the clock, which makes nothing late.
	case course.Expired && keepLate && !c.Plan.KeepsOwnWindows && timing.Follow(own, min(e.Taken, mtime.FromTime(now)), false).Expired:
		e.Drops, what = true, leftToBeDropped
	case course.Blocked:
		e.Moved, what = max(c.estimate, e.Taken), movedForward
	case c.outlastsLease(own, course.Due, mtime.FromTime(now)):
		e.Moved, what = mtime.FromTime(now), movedBack
	}
	return c.complete(own, e, what)
}

// outlastsLease reports whether a message from the future would have to be held
// too long, since the watermark never passes the clock.
func (c *Clock) outlastsLease(at, due, now mtime.Time) bool {
	if at <= now || c.Record == nil || due == ackplan.AtEndOfRead {
		return false
	}
	return due-now > mtime.FromDuration(c.longestWait-c.WatermarkDelay)
}

func (m mishap) explain() string {
	switch m {
	case movedForward:
		return "messages came after their windows had closed, and were moved to later ones, since this pipeline cannot open a window again: raise source.WatermarkDelay"
	case movedBack:
		return "messages were too far in the future to be held until their windows close, and were moved to earlier ones: mend the producer's clock, or raise source.MaxLease"
	case leftToBeDropped:
		return "messages came after their windows had closed, so they are dropped, and acked: leave out source.KeepLateTimestamps, allow for such messages with beam.AllowedLateness, or raise source.WatermarkDelay"
	default:
		return "messages came again that the progress record has as counted, as after a crash or an outage, and are not counted twice; if a seek was to replay them, stop the job and seek with source.SeekToTime"
	}
}

// noteMishap counts a message that is not counted in its own window, and logs the first of each kind.
func (f *Feed) noteMishap(m *connector.Message, what mishap) {
	switch what {
	case leftToBeDropped:
		f.metrics.DroppedLate.Inc()
	case repeated:
		f.metrics.Recognised.Inc()
	default:
		f.metrics.Moved.Inc()
	}
	if f.mishaps[what].Add(1) == 1 {
		logs.Warn(what.explain(), "subscription", f.from.Name(), "first", m.ID, "eventTime", m.EventTime, "watermark", f.estimator.Current())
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
