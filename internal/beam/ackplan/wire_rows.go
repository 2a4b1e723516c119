package ackplan

import (
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window/trigger"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/beam/passage"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
)

// This file says where the steps of passages.go go.

// followOutputs adds an [afterState] behind a step with state, and a
// [timeGuard] behind any other that is guarded.
func (w *wiring) followOutputs(step *graph.MultiEdge) {
	if !w.reached[step] || !isStateful(step) && !w.isGuarded(step) {
		return
	}
	for _, out := range outputs(step) {
		timing := w.timingFrom(w.consumers[out]...)
		var f passage.Func = &afterState{transformID(step), timing, !hasTimers(step) || timing.Has(GroupHop, StateHop)}
		if !isStateful(step) {
			f = w.newTimeGuard(step, timing)
		}
		w.edits = append(w.edits, func() { graphedit.Redirect(w.steps, out, w.through(f)) })
	}
}

// followGrouping cuts back the windows of a grouping's rows.
func (w *wiring) followGrouping(grouping *graph.MultiEdge) {
	if groups(grouping) && (w.reached[grouping] || !hasDefaultTrigger(grouping) && w.isNamed(grouping)) {
		w.cutBack(grouping, grouping.Output[0].To)
	}
}

// cutBack puts a [cutBack] before each consumer of col, which has the rows of
// grouping. It goes past a Combine, which the runner must find just after its
// grouping, and past a Flatten of groups, which cannot leave their stage.
func (w *wiring) cutBack(grouping *graph.MultiEdge, col *graph.Node) {
	frame := w.rowFrame(grouping)
	noted := w.producers[col].Op == graph.Combine && (frame.Accumulates || (frame.Size == 0 || frame.Sessions) && !hasDefaultTrigger(grouping))
	if noted {
		w.edits = append(w.edits, func() {
			inStage := passage.Through(w.scope, graphedit.Collection(col), watcher{})
			graphedit.First(w.scope, inStage, grouping.Output[0].To, func(s beam.Scope, groups beam.PCollection) beam.PCollection {
				return passage.Through(s, groups, &notePane{frame})
			})
		})
	}
	for _, step := range w.steps {
		for i, in := range step.Input {
			switch {
			case in.From != col:
			case step.Op == graph.Combine || step.Op == graph.Flatten && typex.IsCoGBK(col.Type()):
				if i == 0 {
					w.cutBack(grouping, step.Output[0].To)
				}
			default:
				g := gate{Frame: frame, Grouped: true}
				if in.Kind == graph.Main {
					g.Reads, g.Timing, g.Seals = w.describe(step).Reads, w.timingFrom(step), needsSeal(frame, step)
				}
				w.insert(step, i, &cutBack{g, noted, w.describe(grouping).Join})
			}
		}
	}
}

// needsSeal reports whether a row must get a stamp before the step. It must if
// the step may change the window or time that names the row, or if versions
// come from the clock and the step can reorder rows.
func needsSeal(f rows.Frame, step *graph.MultiEdge) bool {
	return step.Op == graph.WindowInto || isStateful(step) || setsTimestamps(step) || emitsAtFinish(step) ||
		f.Checkpointed && f.Accumulates && step.Op == graph.Reshuffle
}

// precede adds the passages that come just before a step, on Prism.
func (w *wiring) precede(step *graph.MultiEdge) {
	for i, in := range step.Input {
		if in.Kind != graph.Main {
			continue
		}
		if g := w.gateBetween(in.From, step); g != nil {
			w.insert(step, i, g)
		}
		if !w.reached[step] {
			continue
		}
		repeats := slices.ContainsFunc(w.recorded, func(r *read) bool { return r.plan.Outlasts && r.reached[step] })
		if repeats && shuffles(step) && w.inReadsBundle(in.From) && w.first(w.from(step), makesRows) != nil {
			w.insert(step, i, dropRepeats{})
		}
		if w.isGuarded(step) {
			w.insert(step, i, &noteTime{transformID(step)})
		}
		if groupsInWindows(step) {
			w.stretchBefore(step, i)
		}
	}
}

// gateBetween returns the gate to put between col and step, or nil. One is
// needed where rows must get a stamp ([needsSeal]), behind state, and where
// rows branch, since one branch may be written long before another.
func (w *wiring) gateBetween(col *graph.Node, step *graph.MultiEdge) *gate {
	producer := w.producers[col]
	if groups(producer) || producer.Op == graph.Combine || producer.Op == graph.Flatten && typex.IsCoGBK(col.Type()) {
		return nil // A cutBack is there.
	}
	before := w.describe(producer)
	g := &gate{Frame: before.Frame, Grouped: before.Grouped && !before.Sealed && !emitsAtFinish(producer)}
	g.Seals = before.Grouped && needsSeal(before.Frame, step)
	branches := len(slices.DeleteFunc(w.next(producer), func(next *graph.MultiEdge) bool { return !w.reached[next] })) > 1
	if kept, waited := w.keepsTime(col); kept && (isStateful(producer) || branches && w.first(w.before(producer), makesRows) != nil) {
		if g.Reads, g.Timing = w.describe(step).Reads, w.timingFrom(step); waited {
			g.Timing = g.Timing.after(Hop{Kind: ShuffleHop})
		}
	}
	if len(g.Reads) == 0 && !g.Seals {
		return nil
	}
	return g
}

func makesRows(step *graph.MultiEdge) bool { return groups(step) || isStateful(step) }

// keepsTime reports whether a gate can tell, from the time and the stamp of an
// element of col, when that element was written. waited says that the element
// can have been in a shuffle since it got its time and stamp.
func (w *wiring) keepsTime(col *graph.Node) (kept, waited bool) {
	step := w.producers[col]
	switch {
	case groups(step) || step.Op == graph.Combine || isRead(step):
		return true, false
	case len(step.Input) == 0 || hasTimers(step) || isPlain(step) || setsTimestamps(step):
		return false, false
	}
	kept, waited = true, shuffles(step)
	for _, in := range step.Input {
		if in.Kind == graph.Main {
			keptBefore, waitedBefore := w.keepsTime(in.From)
			kept, waited = kept && keptBefore, waited || waitedBefore
		}
	}
	return kept, waited
}

func (w *wiring) stretchBefore(grouping *graph.MultiEdge, input int) {
	frame, strategy := w.frameOf(grouping), *windowing(grouping)
	if inGlobalWindow(grouping) {
		strategy.Fn = window.NewFixedWindows(duration(frame.Grain))
	}
	if !runnerTriggers(grouping, frame) { // The stamps release the panes, so the runner need keep nothing for late ones.
		strategy.Trigger = trigger.Default()
		if w.first(w.before(grouping), isForeignStream) == nil {
			strategy.AllowedLateness = 0
		}
	}
	w.edits = append(w.edits, func() {
		graphedit.InsertBefore(grouping, input, w.through(&stretch{frame}))
		graphedit.SetWindowing(w.scope, grouping.Input[input].From, &strategy)
		graphedit.SetWindowing(w.scope, grouping.Output[0].To, &strategy) // A CoGroupByKey takes its windowing from its output.
	})
}
