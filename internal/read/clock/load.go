package clock

import (
	"cmp"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// What waits for the watermark is in the runner's memory. As it grows, a clock does
// these things, each only if the one before is not enough:
//
//  1. It moves the watermark as far as what has been read allows, and has reading
//     pause until that is written.
//  2. At the limit, it closes the oldest windows early.
//  3. If those end in the future, it has new messages written at once, as parts.
//  4. It has reading pause until windows end.

// The defaults of a read's limit. Prism takes 10 to 15 times as many bytes, and the reader 300 for each message.
const (
	DefaultHeldMessages = 2_000_000
	DefaultHeldBytes    = 128 << 20
)

const (
	// A clock begins to act once firstShare of the limit is held. It pauses reading once
	// the share release of the limit can be written.
	firstShare, release = 1.0 / 8, 1.0 / 32
	// writePatience is how long after a move of the watermark Prism is taken to be
	// writing, even if no slow bundle shows.
	writePatience = 2 * time.Second
	warnEvery     = time.Minute
)

// pressure is a clock's state for keeping what it holds within the limit.
type pressure struct {
	// pressed says that the watermark is to move as soon as it can, and full that the limit is reached.
	pressed, full bool
	// fullAt is the share of the limit that open windows held when the limit was reached.
	fullAt        float64
	warnedOfEarly time.Time
}

// Full reports whether the limit is reached.
func (c *Clock) Full() bool { return c.full }

// TurnIsFull reports whether a turn has taken so much that the clock must have a look at it.
func (c *Clock) TurnIsFull(taken acks.Load) bool {
	return c.Record != nil && float64(taken.Bytes) >= release*float64(c.HeldBytes)
}

// share returns how much of the limit a wait takes.
func (c *Clock) share(w *acks.Wait) float64 {
	if w.Due == ackplan.AtEndOfRead {
		return 0 // Nothing can release it sooner.
	}
	return max(float64(w.Messages)/float64(c.HeldMessages), float64(w.Kept)/float64(c.HeldBytes))
}

// shares divides what is held, in shares of the limit: what the watermark has
// passed, what it could pass now, and what is in open windows.
func (c *Clock) shares() (passed, ready, open float64) {
	for w := range c.dues.All {
		switch {
		case w.Due < c.closed:
			passed += c.share(w)
		case w.Due < c.estimate || w.Due == c.closed:
			ready += c.share(w)
		default:
			open += c.share(w)
		}
	}
	return passed, ready, open
}

// Relieve reports whether a turn must take no messages. busy says that steps behind a shuffle are at work.
func (c *Clock) Relieve(feeds []*Feed, busy bool) (pause bool) {
	if c.Record == nil {
		return false
	}
	passed, ready, open := c.shares()
	held, wasFull, now := passed+ready+open, c.full, time.Now()
	if c.pressed, c.full = ready >= release, false; held < firstShare {
		return false
	}
	if c.waiting {
		c.full = held >= 1
		return now.Before(c.leasesEnd) // After that the reader must read on, to find the last run's messages.
	}
	latest := int(float64(c.held)*(firstShare-release)/held)/len(feeds) + 1
	c.raiseAll(feeds, func(f *Feed) { f.estimator.Hurry(now, latest) })
	if passed, ready, open = c.shares(); open >= 1 {
		until, forces := c.oldestPast(open-firstShare, mtime.FromTime(now.Add(-c.WatermarkDelay)))
		if forces {
			c.raiseAll(feeds, func(f *Feed) { f.estimator.Raise((until + 1).ToTime()) })
		}
		passed, ready, open = c.shares()
		if c.full = open >= 1; !wasFull {
			c.fullAt = open
		}
		if forces || !wasFull && c.Plan.Timing.CanHurry() {
			c.noteEarly(feeds[0], "the open windows hold as much as the read may keep in memory, so they are written early, in parts: combine before the grouping, use shorter windows, or raise source.WindowMemory")
		}
	}
	// A timer can hold acks back until the watermark moves further, which only reading on brings about.
	writes := busy || now.Sub(c.moved) < writePatience || held >= 1 && !c.hasState
	c.pressed = ready >= release
	return c.pressed || passed >= release && writes || c.full && open >= c.fullAt+firstShare
}

func (c *Clock) raiseAll(feeds []*Feed, raise func(*Feed)) {
	slowest := mtime.MaxTimestamp
	for _, f := range feeds {
		raise(f)
		slowest = min(slowest, mtime.FromTime(f.estimator.Current()))
	}
	c.estimate = max(c.estimate, slowest)
}

// oldestPast returns the earliest due time whose passing releases that share of the
// limit from the open windows. It looks only at waits that are due before latest.
func (c *Clock) oldestPast(share float64, latest mtime.Time) (until mtime.Time, found bool) {
	type due struct {
		at    mtime.Time
		share float64
	}
	var dues []due
	for w := range c.dues.All {
		if w.Due >= c.estimate && w.Due > c.closed && w.Due < latest {
			dues = append(dues, due{w.Due, c.share(w)})
		}
	}
	slices.SortFunc(dues, func(a, b due) int { return cmp.Compare(a.at, b.at) })
	for i := 0; i < len(dues) && share > 0; i++ {
		until, share = dues[i].at, share-dues[i].share
	}
	return until, len(dues) > 0
}

// noteEarly counts that windows are closed before the watermark has reached them.
func (c *Clock) noteEarly(f *Feed, why string) {
	if f.metrics.ClosedEarly.Inc(); time.Since(c.warnedOfEarly) >= warnEvery {
		c.warnedOfEarly = time.Now()
		logs.Warn(why, "subscription", f.from.Name())
	}
}
