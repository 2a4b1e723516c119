package ackplan

import (
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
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
}

// HopKind says what a Hop does.
type HopKind string

// The kinds of Hop.
const (
	WindowHop  HopKind = "window"  // Assigns windows.
	GroupHop   HopKind = "group"   // Outputs at the last instant of each window.
	StateHop   HopKind = "state"   // Has state or timers.
	RestampHop HopKind = "restamp" // Sets timestamps.
	// OpaqueHop stands for steps that are not followed. No message may reach them late.
	OpaqueHop HopKind = "opaque"
)

const (
	// AtEndOfRead is when a message of the global window is due.
	AtEndOfRead = mtime.EndOfGlobalWindowTime
	// dueGrain groups the acks that no window's end groups.
	dueGrain mtime.Time = 250
)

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
	return t - floorMod(t-h.Size, h.Period) + h.Period - 1
}
func (h Hop) lastEnd(t mtime.Time) mtime.Time { return max(t-floorMod(t, h.Period)+h.Size-1, t) }

func floorMod(t, period mtime.Time) mtime.Time { return (t%period + period) % period }

// Follow traces an element that is emitted with the timestamp at while the
// runner has the given watermark. It returns the latest timestamp that anything
// made from it can have, and whether every step will still take it.
//
// On Prism a waiting element holds its step's watermark at its own timestamp, or
// if it is late, where that watermark stands. So once the watermark of a write
// has passed due, nothing made from the element is still on its way there,
// whatever the triggers.
func (t Timing) Follow(at, watermark mtime.Time) (due mtime.Time, taken bool) {
	due, taken = at, true
	for _, route := range t {
		// The element's timestamps lie from early to late, and its windows end from first to last.
		early, late, first, last := at, at, AtEndOfRead, AtEndOfRead
		for _, hop := range route {
			switch hop.Kind {
			case WindowHop:
				if first, last = AtEndOfRead, AtEndOfRead; hop.Period > 0 && late < AtEndOfRead {
					first, last = hop.firstEnd(early), hop.lastEnd(late)
				}
			case GroupHop:
				taken = taken && first+hop.Wait >= watermark
				early, late = first, last
			case StateHop:
				taken = taken && first >= watermark // State ends with its window, whatever the lateness.
				if hop.ByClock {
					late = max(late, mtime.Now())
				}
				if late = roundUp(max(late, watermark) + hop.Wait); last < AtEndOfRead {
					late = max(late, last)
				}
			case RestampHop:
				late = roundUp(late + hop.Wait)
			case OpaqueHop:
				taken = taken && at >= watermark
			}
			due = max(due, late)
		}
	}
	if due == at {
		due = roundUp(at)
	}
	return min(max(due, watermark), AtEndOfRead), taken
}

// BeforeClock returns the routes that lead to a step with timers of processing
// time, each up to that step. It is nil if there is none.
//
// Such a step keeps an element from when it gets it, which can be long after it was
// read. So an ack first waits for these routes, and only then for [Timing.Follow].
func (t Timing) BeforeClock() (before Timing) {
	for _, route := range t {
		if i := slices.IndexFunc(route, func(hop Hop) bool { return hop.ByClock }); i >= 0 {
			before = before.with(route[:i])
		}
	}
	return before
}

func roundUp(t mtime.Time) mtime.Time { return t - floorMod(t, dueGrain) + dueGrain - 1 }

// Closes reports whether some window ends or expires as the watermark moves from one time to another.
func (t Timing) Closes(from, to mtime.Time) bool {
	for _, route := range t {
		var windows Hop
		for _, hop := range route {
			switch {
			case hop.Kind == WindowHop:
				windows = hop
			case hop.Kind == GroupHop && windows.Period > 0:
				if windows.firstEnd(from) < to || windows.firstEnd(from-hop.Wait)+hop.Wait < to {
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

// duration saturates, so that an absurd lateness is refused and does not wrap around.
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

func (t Timing) withoutLateness() Timing {
	t = slices.Clone(t)
	for i := range t {
		t[i] = slices.Clone(t[i])
		for j := range t[i] {
			if t[i][j].Kind == GroupHop {
				t[i][j].Wait = 0
			}
		}
	}
	return t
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
