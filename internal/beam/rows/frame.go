package rows

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
)

// A Frame describes the windows of a grouping. Its lengths of time are in milliseconds.
type Frame struct {
	// Size is the length of a window: zero for the global window, and the gap for
	// Sessions.
	Size     mtime.Time `json:",omitempty"`
	Sessions bool       `json:",omitempty"`
	// Lateness is what the user allows, and Wait how much of that the runner keeps a window open for.
	Lateness, Wait mtime.Time `json:",omitempty"`
	Accumulates    bool       `json:",omitempty"`
	// Grain is about the time between early panes, if the grouping has ones that
	// discard. After a crash the runner would cut such panes in other places, so
	// they are cut here, by the stamps.
	Grain mtime.Time `json:",omitempty"`
	// Fused says that elements get from their read to the grouping with no
	// shuffle between.
	Fused bool `json:",omitempty"`
	// Checkpointed says that the watermark passes a stamp only once a checkpoint has its element.
	Checkpointed bool `json:",omitempty"`
}

// hurriedGrain is the Grain of a hurried message.
const hurriedGrain = 1000

// aeons is an offset that marks a time: the sum is far beyond any real time,
// and still within Beam's range.
const aeons mtime.Time = 1 << 50

// Release returns the time at which the watermark releases an element's row, given the
// last instant of its window, its timestamp and its stamp.
func (f Frame) Release(end, at, taken mtime.Time, hurried bool) mtime.Time {
	early := f.Grain > 0 || hurried && f.Size > 0 && !f.Accumulates && f.Wait == 0
	switch end += f.Wait; {
	case end < taken:
		return taken
	case !early || taken == mtime.MinTimestamp:
		return end
	case f.Fused:
		return taken
	default: // In an earlier shuffle the element held the watermark only at its own time, which may be past its stamp.
		return min(end, max(taken, f.Slice(at)))
	}
}

// Stretch returns the window in which the runner is to group an element of w, and the timestamp that it gets.
func (f Frame) Stretch(w typex.Window, at mtime.Time, s Stamp) (typex.Window, mtime.Time) {
	own, _ := w.(window.IntervalWindow)
	end, taken := w.MaxTimestamp(), s.Taken
	if !f.Checkpointed {
		// The element gets the time of its release, since Prism goes through all
		// that a grouping holds whenever the watermark is ahead of its oldest
		// element.
		release := f.Release(end, at, taken, s.Flags&Hurried != 0)
		if release-f.Wait != end {
			w = window.IntervalWindow{Start: own.Start, End: release - f.Wait + 1}
		}
		return w, release
	}
	// The clock is a safe stamp, since no watermark passes it. It replaces a
	// stamp in the future, such as the end of time on a running total's row, and
	// a missing stamp in the global window.
	if now := mtime.Now(); taken > now || taken == mtime.MinTimestamp && f.Size == 0 {
		taken = now
	}
	switch {
	case f.Size == 0:
		end = f.Slice(taken)
		own.Start = end
	case f.Sessions && min(at, end)+f.Wait < taken:
		// A late element could merge into a session that has been written. So its
		// window is made to end before it starts, and merges with none.
		own.Start, end = own.Start+aeons, f.Slice(taken)
	case end+f.Wait < taken:
		end = f.Slice(taken)
	case f.Grain > 0 && taken != mtime.MinTimestamp:
		end = min(end, f.Slice(taken))
	}
	return window.IntervalWindow{Start: own.Start, End: end + 1}, end
}

// CutBack undoes [Frame.Stretch]. It returns the element's own window, and
// whether that differs from w.
func (f Frame) CutBack(w typex.Window) (own typex.Window, stretched bool) {
	bounds, isInterval := w.(window.IntervalWindow)
	switch {
	case f.Size == 0 && f.Grain > 0:
		return window.GlobalWindow{}, true
	case !isInterval || f.Size == 0 || f.Sessions && bounds.Start < bounds.End:
		return w, false
	case f.Sessions:
		bounds.Start -= aeons
	}
	bounds.End = bounds.Start + f.Size
	return bounds, !bounds.Equals(w)
}

// Slice returns the last instant of the early pane that has t.
func (f Frame) Slice(t mtime.Time) mtime.Time {
	grain := f.Grain
	if grain == 0 {
		grain = hurriedGrain
	}
	return Floor(t, grain) + grain - 1
}

// Floor rounds t down to a multiple of period, before 1970 too.
func Floor(t, period mtime.Time) mtime.Time { return t - (t%period+period)%period }

// RowOf returns the stamp of a row of the grouping. own says that the pane
// carried it. A row that is on time carries none, so its stamp is made from its
// window.
func (f Frame) RowOf(w typex.Window, pane typex.PaneInfo) (_ Stamp, own bool) {
	if s, found := StampOf(pane); found {
		return s, true
	}
	if f.Checkpointed && f.Accumulates {
		return Stamp{Taken: w.MaxTimestamp() + f.Wait, Flags: Versioned, Detail: nextVersion()}, false
	}
	return RowStamp(w.MaxTimestamp()+f.Wait, pane.Index), false
}

// dueGrain is the step to which due times are rounded, so that acks go out in
// groups even where no window's end groups them.
const dueGrain mtime.Time = 250

// RoundUp gives nearby times one due time.
func RoundUp(t mtime.Time) mtime.Time { return Frame{Grain: dueGrain}.Slice(t) }
