package ackplan

import (
	"fmt"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/passage"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

func init() {
	passage.Register[noteTime]()
	passage.Register[timeGuard]()
}

// A timeGuard checks the timestamps that one of the user's steps gives its
// output. An element that is moved too far forward would be acked before it is
// written, so the guard fails the job. An element that is moved back gets a
// stamp, with which it still counts in a closed window. Where no stamp would
// help, it gets its former time back.
type timeGuard struct {
	ID, Step, Subscription string
	// Timing is that of the steps after this one.
	Timing  Timing
	KeepFor mtime.Time
	// Fused says that the step is in its read's bundle, in which the watermark stands still.
	Fused bool
}

// isGuarded reports whether the step gets a [timeGuard]. A step that begins a
// new bundle gets none, since no [noteTime] before it would share that bundle.
func (w *wiring) isGuarded(step *graph.MultiEdge) bool { return w.restamps(step) && !shuffles(step) }

func (w *wiring) newTimeGuard(step *graph.MultiEdge, timing Timing) *timeGuard {
	return &timeGuard{
		ID: transformID(step), Step: label(step), Subscription: w.recorded[w.describe(step).Reads[0]].Name,
		Timing: timing, KeepFor: mtime.FromDuration(w.KeepFor), Fused: w.inReadsBundle(step.Input[0].From),
	}
}

// noteTime comes before a guarded step, and notes each element's time for the
// [timeGuard] behind it.
type noteTime struct{ GuardID string }

func inputTime(e *passage.Element, guardID string) *mtime.Time {
	return worker.Local[mtime.Time](worker.BundleOf(e.Context), guardID)
}

func (n *noteTime) Pass(e *passage.Element) error {
	*inputTime(e, n.GuardID) = e.Timestamp
	return e.Emit()
}

func (guard *timeGuard) Pass(e *passage.Element) error {
	former := *inputTime(e, guard.ID)
	if e.Timestamp-former > guard.KeepFor {
		return worker.Fail(errs.Permanent(fmt.Errorf("%s moved an element %v forward, but its ack waits only for %v: raise %s, or give the time to the read with source.TimestampFunc",
			guard.Step, duration(e.Timestamp-former), duration(guard.KeepFor), keepFor)))
	}
	if e.Timestamp >= former || !guard.Timing.Has(GroupHop, StateHop) {
		return e.Emit()
	}
	stamp, stamped := rows.StampOf(e.Pane)
	if !stamped || !guard.Fused {
		stamp.Taken = max(stamp.Taken, former) // Behind a shuffle the watermark may have reached the former time.
	}
	switch course := guard.Timing.from(e, stamp.Taken); {
	case course.Blocked || course.Late && !stamped:
		metrics.ForSource(guard.Subscription).Moved.Inc()
		worker.Shared[sync.Once](worker.BundleOf(e.Context), guard.ID).Do(func() {
			logs.Warn("a step moved an element back into a window that may have closed, so it keeps its former time and lands in a later window; further ones are only counted: give the time to the read with source.TimestampFunc",
				"subscription", guard.Subscription, "step", guard.Step, "by", duration(former-e.Timestamp))
		})
		e.Timestamp = former
	case stamped:
		stamp.Flags &^= rows.DropsIfLate // Only the read counts drops, so this one would go unseen.
		e.Pane = stamp.Pane(notEarly(e.Pane.Timing))
	}
	return e.Emit()
}
