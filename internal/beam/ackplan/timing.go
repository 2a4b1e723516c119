package ackplan

import (
	"fmt"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"

	"github.com/beampubsub/beampubsub/internal/beam/rows"
)

// Timing describes what a pipeline does with the event time of one read's
// messages. It is empty if no step depends on that time. It travels to workers as JSON.
type Timing []Route

// A Route is the steps that matter to time, on one way from a read to a write.
type Route []Hop

// A Hop is one step of a Route. Its lengths of time are in milliseconds.
type Hop struct {
	Kind HopKind
	// Period and Size are those of a WindowHop. Both are zero for the global window.
	Period, Size mtime.Time `json:",omitempty"`
	// Wait is the allowed lateness of a GroupHop, or how long another hop may keep an element.
	Wait mtime.Time `json:",omitempty"`
	// ByClock marks a StateHop with timers of processing time, whose output has the clock's time.
	ByClock bool `json:",omitempty"`
	// Frame describes the grouping of a GroupHop that takes late elements. It is
	// zero for any other hop.
	Frame rows.Frame `json:",omitzero"`
}

// HopKind says what a Hop does.
type HopKind string

// The kinds of Hop.
const (
	WindowHop  HopKind = "window"  // Assigns windows.
	GroupHop   HopKind = "group"   // Outputs at the last instant of each window.
	StateHop   HopKind = "state"   // Has state or timers.
	RestampHop HopKind = "restamp" // Sets timestamps.
	ShuffleHop HopKind = "shuffle" // Lets an element wait at its own time.
	// PlainHop is a ShuffleHop that loses an element's stamp, or needs its window open. With a Wait it sets timestamps too.
	PlainHop HopKind = "plain"
	// OpaqueHop stands for steps whose effect on time is not modelled. No message
	// may reach them late.
	OpaqueHop HopKind = "opaque"
)

// AtEndOfRead is when a message of the global window is due.
const AtEndOfRead = mtime.EndOfGlobalWindowTime

func windowHop(fn *window.Fn) Hop {
	switch fn.Kind {
	case window.FixedWindows:
		return Hop{Kind: WindowHop, Period: mtime.FromDuration(fn.Size), Size: mtime.FromDuration(fn.Size)}
	case window.SlidingWindows:
		return Hop{Kind: WindowHop, Period: mtime.FromDuration(fn.Period), Size: mtime.FromDuration(fn.Size)}
	case window.GlobalWindows:
		return Hop{Kind: WindowHop}
	default:
		return Hop{Kind: OpaqueHop}
	}
}

// firstEnd and lastEnd return the last instant of the first and of the last window that holds t.

func (h Hop) firstEnd(t mtime.Time) mtime.Time {
	return rows.Floor(t-h.Size, h.Period) + h.Size + h.Period - 1
}
func (h Hop) lastEnd(t mtime.Time) mtime.Time { return max(rows.Floor(t, h.Period)+h.Size-1, t) }

// A Course is what becomes of one element.
type Course struct {
	// The element's first row is released when the watermark passes First. Once
	// the watermark of a write has passed Due, nothing made from the element is
	// still on its way there.
	First, Due mtime.Time
	// Late says that one of the element's windows has closed, and Expired that
	// the allowed lateness is over too. Blocked says that some step cannot count
	// the element in its own window.
	Late, Expired, Blocked bool
}

// Follow returns the course of an element with the timestamp at, which the read
// took under the given watermark.
//
// On Prism a waiting element holds its step's watermark at its own timestamp,
// or if it is late, where that watermark stands. So whatever the triggers, a
// watermark that has passed Due proves that the element has gone on.
func (t Timing) Follow(at, watermark mtime.Time, hurried bool) Course {
	return t.follow(at, AtEndOfRead, AtEndOfRead, watermark, hurried)
}

func (t Timing) follow(at, first, last, watermark mtime.Time, hurried bool) Course {
	c := Course{First: AtEndOfRead, Due: watermark}
	for _, route := range t {
		// The element's timestamps lie from early to late, its windows end from first to
		// last, and it is stamped with a watermark from least to most.
		early, late, first, last, least, most := at, at, first, last, watermark, watermark
		hurried, stretched, plain := hurried, false, false
		for _, hop := range route {
			switch hop.Kind {
			case WindowHop:
				if first, last = AtEndOfRead, AtEndOfRead; hop.Period > 0 && late < AtEndOfRead {
					first, last = hop.firstEnd(early), hop.lastEnd(late)
				}
			case GroupHop:
				c.Expired = c.Expired || first+max(hop.Wait, hop.Frame.Lateness) < watermark
				stretched, plain = stretched || first+hop.Wait < watermark, plain || hop.Frame.Size == 0 && first < AtEndOfRead
				least, most = hop.Frame.Release(first, early, least, hurried), hop.Frame.Release(last, late, most, hurried)
				early, late, hurried = first, last, false
				c.First, c.Due = min(c.First, least), max(c.Due, most)
			case StateHop:
				// State ends with its window. The state of a late element lasts only
				// while its timers hold the watermark.
				c.Expired = c.Expired || first < watermark
				c.Blocked = c.Blocked || first < watermark && hop.ByClock
				if hop.ByClock {
					late = max(late, mtime.Now())
				}
				if late = rows.RoundUp(max(late, most) + hop.Wait); last < AtEndOfRead {
					late = max(late, last)
				}
				most, c.First, c.Due = late, watermark, max(c.Due, late)
			case RestampHop: // The step may move the element back into any window.
				late = rows.RoundUp(late + hop.Wait)
				most, c.First = max(most, late), watermark
			case ShuffleHop:
				c.Due = max(c.Due, late)
			case PlainHop:
				if hop.Wait > 0 {
					late = rows.RoundUp(late + hop.Wait)
				}
				plain, c.Due = true, max(c.Due, late)
			case OpaqueHop:
				c.Expired, c.Blocked = c.Expired || at < watermark, c.Blocked || at < watermark
			}
		}
		c.Late, c.Blocked = c.Late || stretched, c.Blocked || stretched && plain
	}
	c.Due = min(c.Due, AtEndOfRead)
	c.First = min(c.First, c.Due)
	return c
}

// BeforeClock returns the routes that lead to a step with timers of processing
// time, each up to that step. It is nil if there is none.
//
// Such a step keeps an element for a time that starts when the element arrives,
// which can be long after it was read. So an ack first waits for these routes,
// and only then for [Timing.Follow].
func (t Timing) BeforeClock() (before Timing) {
	for _, route := range t {
		if i := slices.IndexFunc(route, func(hop Hop) bool { return hop.ByClock }); i >= 0 {
			before = before.with(append(slices.Clone(route[:i]), Hop{Kind: ShuffleHop}))
		}
	}
	return before
}

// Closes reports whether some window ends or expires as the watermark moves from one time to another.
func (t Timing) Closes(from, to mtime.Time) bool {
	for _, route := range t {
		var windows Hop
		for _, hop := range route {
			switch {
			case hop.Kind == WindowHop:
				windows = hop
			case hop.Kind == GroupHop && windows.Period > 0:
				if windows.firstEnd(from) < to || windows.firstEnd(from-hop.Wait)+hop.Wait < to ||
					hop.Frame.Grain > 0 && !hop.Frame.Fused && hop.Frame.Slice(from) < to {
					return true
				}
			}
		}
	}
	return false
}

// Wait returns how far the watermark may have to move past a message's time
// before it can be acked, and how much of that is allowed lateness. It leaves
// out the global window.
func (t Timing) Wait() (total, lateness time.Duration) {
	for _, route := range t {
		var sum, late, counted mtime.Time
		var windows, grouped Hop // grouped has the fixed windows at whose ends the timestamps lie.
		for _, hop := range route {
			if (hop.Kind == ShuffleHop || hop.Kind == PlainHop) && hop.Wait == 0 {
				continue
			}
			if hop.Kind == WindowHop {
				windows, counted = hop, 0
				if grouped.Size > 0 && hop.Period%grouped.Size == 0 && hop.Size%grouped.Size == 0 {
					counted = min(grouped.Size, hop.Size) // The earlier windows lie within these.
				}
				continue
			}
			if hop.Kind == GroupHop || hop.Kind == StateHop {
				sum, counted = sum+windows.Size-counted, windows.Size
			}
			sum, grouped = sum+hop.Wait, Hop{}
			if hop.Kind == GroupHop {
				if late += hop.Wait; windows.Period == windows.Size {
					grouped = windows
				}
			}
		}
		total, lateness = max(total, duration(sum)), max(lateness, duration(late))
	}
	return total, lateness
}

// duration converts milliseconds, up to a century, so that an absurd lateness
// is refused and does not wrap around.
func duration(millis mtime.Time) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(millis, mtime.FromDuration(century))) * time.Millisecond
}

// Has reports whether some route has a hop of one of these kinds.
func (t Timing) Has(kinds ...HopKind) bool {
	return slices.ContainsFunc(t, func(route Route) bool {
		return slices.ContainsFunc(route, func(hop Hop) bool { return slices.Contains(kinds, hop.Kind) })
	})
}

// Matters reports whether any step on the routes looks at event time.
func (t Timing) Matters() bool { return t.Has(WindowHop, GroupHop, StateHop, RestampHop, OpaqueHop) }

// CanHurry reports whether a message can be written before its windows close.
func (t Timing) CanHurry() bool { return !t.Has(StateHop, RestampHop, PlainHop) }

// EarlyEvery returns the least time between the early panes that the read cuts, or zero.
func (t Timing) EarlyEvery() (every time.Duration) {
	for _, hop := range slices.Concat(t...) {
		if grain := duration(hop.Frame.Grain); grain > 0 && (every == 0 || grain < every) {
			every = grain
		}
	}
	return every
}

// identity spells out all that decides which rows a message is in. Progress
// records store its digest, so its wording must not change.
func (t Timing) identity() (routes []string) {
	for _, route := range t {
		text := ""
		for _, h := range route {
			if h.Kind != ShuffleHop {
				text += fmt.Sprintln(h.Kind, int64(h.Period), int64(h.Size), int64(h.Wait), h.ByClock, h.Frame.Accumulates, int64(h.Frame.Grain), h.Frame.Grain > 0 && h.Frame.Fused)
			}
		}
		routes = append(routes, text)
	}
	slices.Sort(routes)
	return slices.Compact(routes)
}

// after returns the routes that lead through hop to those of t.
func (t Timing) after(hop Hop) (longer Timing) {
	if len(t) == 0 {
		return Timing{{hop}}
	}
	for _, route := range t {
		longer = append(longer, append(Route{hop}, route...))
	}
	return longer
}

// with adds routes that t does not have yet.
func (t Timing) with(routes ...Route) Timing {
	for _, route := range routes {
		if !slices.ContainsFunc(t, func(known Route) bool { return slices.Equal(known, route) }) {
			t = append(t, route)
		}
	}
	return t
}
