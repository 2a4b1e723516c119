package ackplan

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/internal/beam/passage"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// These are the steps that carry out what package rows describes.

func init() {
	passage.Register[stretch]()
	passage.Register[notePane]()
	passage.Register[cutBack]()
	passage.Register[gate]()
	passage.Register[afterState]()
	passage.Register[afterTimers]()
	passage.Register[dropRepeats]()
	passage.Register[watcher]()
}

// stretch comes just before a grouping. It makes each of an element's windows end when its row is to be released.
type stretch struct{ Frame rows.Frame }

func (s *stretch) Pass(e *passage.Element) error {
	stamp, _ := rows.StampOf(e.Pane)
	windows, at := e.Windows, e.Timestamp
	e.Pane = typex.NoFiringPane()
	for i, own := range windows {
		if stamp.Flags&rows.DropsIfLate != 0 && own.MaxTimestamp()+s.Frame.Lateness < stamp.Taken {
			continue
		}
		var stretched typex.Window
		stretched, e.Timestamp = s.Frame.Stretch(own, at, stamp)
		if e.Windows = windows[i : i+1]; !stretched.Equals(own) {
			e.Windows = []typex.Window{stretched}
		}
		if err := e.Emit(); err != nil {
			return err
		}
	}
	return nil
}

// notePane comes before a Combine, and notes the pane of each group for
// [cutBack], since Beam gives a Combine's output none.
type notePane struct{ Frame rows.Frame }

func notedPane(e *passage.Element) *typex.PaneInfo {
	return worker.Local[typex.PaneInfo](worker.BundleOf(e.Context), "grouped")
}

func (n *notePane) Pass(e *passage.Element) error {
	if stale, err := isStale(n.Frame, e); stale || err != nil {
		return err
	}
	*notedPane(e) = e.Pane
	return e.Emit()
}

// isStale reports whether e is an empty last pane, which would replace the
// window's full one. Flink emits one if a window always closes with a pane and
// two of its timers fire together.
func isStale(f rows.Frame, e *passage.Element) (bool, error) {
	if !f.Checkpointed || !f.Accumulates || !e.Pane.IsLast {
		return false, nil
	}
	return e.IsEmptyGroup()
}

// cutBack comes just after a grouping or its Combine, and gives a row its own window again.
type cutBack struct {
	gate
	// Noted says that the row's pane is to be taken from a [notePane].
	Noted bool
	Join  int
}

func (c *cutBack) Pass(e *passage.Element) error {
	if c.Noted {
		e.Pane = *notedPane(e)
	}
	if stale, err := isStale(c.Frame, e); stale || err != nil {
		return err
	}
	w := e.Windows[0]
	if own, stretched := c.Frame.CutBack(w); stretched {
		// Drop an early pane of a stretched window. No checkpoint has its elements
		// yet, so after a failure they would be written again under another part.
		if c.Frame.Checkpointed && c.Frame.Accumulates && e.Pane.Timing == typex.PaneEarly && !e.Pane.IsLast {
			return e.Drop()
		}
		timing := typex.PaneLate
		if w.MaxTimestamp() < own.MaxTimestamp() {
			timing = typex.PaneEarly
		}
		e.Pane = rows.RowStamp(w.MaxTimestamp()+c.Frame.Wait, e.Pane.Index).Pane(timing)
		e.Windows, e.Timestamp = []typex.Window{own}, own.MaxTimestamp()
	}
	// While messages of an earlier run have yet to come back, this pane would
	// replace a fuller one. Its elements stay for the next pane.
	if c.Frame.Accumulates && len(c.Reads) > 0 && rows.TableOf(e.Context).Record.Incomplete(c.Join) {
		return e.Drop()
	}
	key, own, passed := e.Elm, e.Windows[0], false
	defer func() { // Deferred, since an error behind one of Beam's emitters arrives as a panic.
		if !passed {
			worker.NoteFailedRow(e.Context, key, own)
		}
	}()
	err := c.gate.Pass(e)
	passed = err == nil
	return err
}

// A gate drops the rows that an earlier run has written. Some of their messages
// are acked and will not come again, so a repeat would be incomplete.
type gate struct {
	// Reads are the recorded reads that reach the gate, and Timing has the steps that follow it.
	Reads  []int
	Timing Timing
	// Frame describes the last grouping before the gate. Grouped says that an
	// element with no stamp is a row of that grouping.
	Frame   rows.Frame
	Grouped bool
	// Seals makes the gate stamp each row, since the next step may change the
	// window or time from which the row's name would be made.
	Seals bool

	written *mtime.Time
}

func (g *gate) Pass(e *passage.Element) error {
	stamp, own := g.Frame.RowOf(e.Windows[0], e.Pane)
	if !own && !g.Grouped {
		return e.Emit()
	}
	if g.written == nil {
		g.written = new(mtime.MinTimestamp)
		for _, read := range g.Reads {
			*g.written = max(*g.written, rows.TableOf(e.Context).Record.Read(read).WrittenEarlier())
		}
	}
	if stamp.Taken <= *g.written && g.Timing.from(e, stamp.Taken).Due <= *g.written {
		return e.Drop()
	}
	if g.Seals && stamp.Flags&rows.OfMessage == 0 {
		e.Pane = stamp.From(e.Windows[0]).Pane(notEarly(e.Pane.Timing))
	}
	return e.Emit()
}

// notEarly turns any timing but late into on time, since an early pane has no
// room for a whole stamp.
func notEarly(timing typex.PaneTiming) typex.PaneTiming {
	if timing == typex.PaneLate {
		return timing
	}
	return typex.PaneOnTime
}

// from is [Timing.Follow] for an element that is in its windows already.
func (t Timing) from(e *passage.Element, watermark mtime.Time) Course {
	first, last := AtEndOfRead, mtime.MinTimestamp
	for _, w := range e.Windows {
		first, last = min(first, w.MaxTimestamp()), max(last, w.MaxTimestamp())
	}
	return t.follow(e.Timestamp, first, last, watermark, false)
}

// afterState stamps the output of a step with state or timers, and notes it in
// the progress record. Timing has the steps that follow.
type afterState struct {
	StepID string
	Timing Timing
	// Gated says that a gate may drop the output, so the record must know it.
	Gated bool
}

func (a *afterState) Pass(e *passage.Element) error {
	calls, notes := rows.CallsBefore(e.Context), rows.NotesOf(e.Context, a.StepID)
	given, _ := rows.StampOf(e.Pane)
	stamp := calls.Stamp(given)
	course := a.Timing.from(e, stamp.Taken)
	if a.Gated {
		out := calls.Output(notes, e.Timestamp, given, e.Elm, e.Elm2)
		if taken := notes.Taken(out, stamp.Taken, course.First); taken != stamp.Taken {
			stamp.Taken, course = taken, a.Timing.from(e, taken)
		}
		notes.Note(out, stamp.Taken, max(e.Timestamp, course.Due))
	}
	if stamp != given {
		e.Pane = stamp.Pane(notEarly(e.Pane.Timing))
	}
	calls.Due(max(e.Timestamp, course.Due))
	return e.Emit()
}

// afterTimers stamps the output of a step's timers on Flink: see
// [rows.LateTimers].
type afterTimers struct{}

func (afterTimers) Pass(e *passage.Element) error {
	e.Timestamp, e.Pane = rows.LateTimersBefore(e.Context).Output(e.Timestamp, e.Pane)
	return e.Emit()
}

// dropRepeats drops the messages that are stamped [rows.Repeat], which windows
// have counted already. It comes before each shuffle that leads from a read's
// own bundle to a grouping or state.
type dropRepeats struct{}

func (dropRepeats) Pass(e *passage.Element) error {
	if stamp, _ := rows.StampOf(e.Pane); stamp.Flags&rows.Repeat != 0 {
		return nil
	}
	return e.Emit()
}

// A watcher emits nothing. Beside a write, the watermark of its empty output
// shows how far that write has come.
type watcher struct{}

func (watcher) Pass(*passage.Element) error { return nil }
