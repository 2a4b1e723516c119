package rows

import (
	"context"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// A timer's output needs a stamp, and on Flink a timer outlives the process
// that set it, so the stamp cannot be kept in memory. The timer's output time
// holds the watermark, and so can serve as the stamp, unless a late element has
// set a time that the watermark may have passed. Such a timer is marked by
// moving its output time [aeons] ahead. Its output is then stamped with the
// clock, which no watermark passes.

// LateTimers follows the calls of one step with timers in one bundle on Flink. A nil one does nothing.
type LateTimers struct {
	// bound is a time that the step's watermark has not passed.
	bound    mtime.Time
	forTimer bool
}

// LateTimersOf returns the LateTimers of the DoFn with timers that was given
// ctx, or nil if no exact read reaches that DoFn.
func LateTimersOf(ctx context.Context) *LateTimers {
	if t := TableOf(ctx); t == nil || !t.Steps[metrics.GetTransformID(ctx)].NotesLateTimers {
		return nil
	}
	return LateTimersBefore(ctx)
}

// LateTimersBefore returns, to a later step of the bundle, the LateTimers of
// the step with timers.
func LateTimersBefore(ctx context.Context) *LateTimers {
	return worker.Local[LateTimers](worker.BundleOf(ctx), "")
}

// BeginElement comes before a call for an element.
func (l *LateTimers) BeginElement(pane typex.PaneInfo) {
	if l != nil {
		stamp, _ := StampOf(pane)
		l.bound, l.forTimer = stamp.Taken, false
	}
}

// BeginTimer comes before a call for a timer, and returns the output time that the DoFn gave it.
func (l *LateTimers) BeginTimer(output mtime.Time) mtime.Time {
	if l == nil {
		return output
	}
	own := unmarked(output)
	if l.bound, l.forTimer = own, true; own != output {
		l.bound = mtime.Now()
	}
	return own
}

// Hold returns the output time to give the runner for a timer that the call
// sets. It marks a time that the watermark may have passed.
func (l *LateTimers) Hold(output mtime.Time) mtime.Time {
	if l == nil || output >= l.bound || output <= -aeons/2 {
		return output
	}
	return output + aeons
}

// Output returns the time and the pane of something that the step has put out, given those from Beam.
func (l *LateTimers) Output(at mtime.Time, pane typex.PaneInfo) (mtime.Time, typex.PaneInfo) {
	if !l.forTimer {
		return at, pane
	}
	return unmarked(at), Stamp{Taken: l.bound, Flags: OfMessage}.Pane(typex.PaneOnTime)
}

func unmarked(t mtime.Time) mtime.Time {
	if t > aeons/2 && t < 2*aeons {
		return t - aeons
	}
	return t
}
