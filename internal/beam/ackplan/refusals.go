package ackplan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// ErrRefused matches every [Refusal].
var ErrRefused = errors.New("the pipeline was refused")

// A Refusal says why a pipeline could lose a read's messages or get their
// results wrong, and what to do instead.
type Refusal struct {
	subscription string
	reason       error
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("this pipeline is not safe for the messages of %s: %v", r.subscription, r.reason)
}

// Is matches [ErrRefused], and errs.ErrPermanent since no restart changes a graph.
func (*Refusal) Is(target error) bool { return target == ErrRefused || target == errs.ErrPermanent }

const (
	onFlink = `run it on Flink with --runner flink or pipelines.OnFlink ("beampubsub flink --dir DIR" starts a cluster on this machine)`
	keepFor = "pipelines.KeepElementsFor"
)

func (g *Graph) checkFiles(r *read) error {
	if step := g.first(r.reached, func(step *graph.MultiEdge) bool { return writesOneFile(step) && !inGlobalWindow(step) }); step != nil {
		return oneFileError(step)
	}
	return nil
}

func (g inCheckpoints) check(r *read, _ []*read) error {
	if g.HandBackWindows {
		return errors.New("a stop on Flink keeps open windows or fires them: leave out pipelines.AtStop(pipelines.HandBackWindows)")
	}
	// Beam's Flink runner stores a side input's values with the coder of another
	// type.
	if i := slices.IndexFunc(g.steps, hasSideInput); i >= 0 {
		if asserts(g.steps[i]) {
			return fmt.Errorf("%s has a side input, which fails every checkpoint of Beam's Flink runner: run this test on Prism", label(g.steps[i]))
		}
		return fmt.Errorf("%s has a side input, which fails every checkpoint of Beam's Flink runner: load the table with process.Lookup, or join with beam.CoGroupByKey", label(g.steps[i]))
	}
	if step := g.first(r.reached, g.emitsLate); step != nil {
		return lateEmitError(step)
	}
	return nil
}

func (g inMemory) check(r *read, all []*read) error {
	if g.RemovesRedeliveries() {
		return fmt.Errorf("source.RemoveRedeliveries needs state that outlives a crash: %s", onFlink)
	}
	if step := g.first(g.sideConsumers(r), g.leadsToWrite); step != nil {
		return sideInputError(step)
	}
	if step := g.assertionAtEnd(r); step != nil && !r.EndsByItself {
		return fmt.Errorf("%s waits for the end of the read, which has none: give the read source.StopAfter or source.StopWhenIdle", label(step))
	}
	if step := g.first(g.until(groups, r.messages), hasEndlessSideInput); step != nil {
		return fmt.Errorf("%s has an unbounded side input, which Prism shows empty or waits for without end: load the table with process.Lookup", label(step))
	}
	if r.plan.Rule != acks.WatermarkRule {
		return nil
	}
	joined := joinedWith(r, all)
	for _, step := range g.all(r.reached, func(*graph.MultiEdge) bool { return true }) {
		if err := g.checkStep(step, r, joined); err != nil {
			return err
		}
	}
	for _, step := range g.awaited(r) {
		if !canWatch(step) {
			return fmt.Errorf("%s has no output, and nothing else shows when it has finished: give it an output, which may stay empty", label(step))
		}
	}
	if r.OfTopic && r.plan.HandsBack {
		return errors.New("a topic's subscription may be deleted at a stop, with all that was handed back: read a named subscription, or leave out pipelines.AtStop(pipelines.HandBackWindows)")
	}
	if wait, _ := r.plan.Timing.Wait(); wait+r.WatermarkDelay >= r.MaxLease {
		return fmt.Errorf("windows, allowed lateness and %s can keep a message for %v, and the watermark is %v behind, but leases end after %v: raise source.MaxLease above %v",
			keepFor, wait, r.WatermarkDelay, r.MaxLease, wait+r.WatermarkDelay)
	}
	return nil
}

// checkStep refuses what the watermark rule cannot wait for, and what Prism gets wrong.
func (g inMemory) checkStep(step *graph.MultiEdge, r *read, joined []*read) error {
	restamps := !r.plan.Timeless && g.restamps(step)
	runsOn := func(r *read) bool { return !r.EndsByItself }
	switch {
	case setsWatermark(step):
		return fmt.Errorf("%s sets a watermark of its own, which hides when a message has passed it: %s", label(step), onFlink)
	case (groups(step) || isStateful(step)) && windowing(step).Fn.Kind == window.Sessions:
		return fmt.Errorf("%s works in session windows, which Prism splits into pieces: %s, or build sessions from state and timers, with %s", label(step), onFlink, keepFor)
	case groups(step) && inGlobalWindow(step) && slices.ContainsFunc(joined, runsOn):
		if write := g.first(g.from(step), writesOneFile); write != nil {
			return oneFileError(write)
		}
		return fmt.Errorf("%s groups in the global window, which never ends, so they would never be acked: put beam.WindowInto with fixed windows before it (triggers work there too), or end the read with source.StopWhenIdle; for a running total, give it a trigger and %s", label(step), onFlink)
	case batchesToTheEnd(step) && slices.ContainsFunc(joined, runsOn):
		return fmt.Errorf("%s is in the global window, where a batch that does not fill waits for ever: give it a MaxBufferingDuration, or put beam.WindowInto with fixed windows before it; or %s", label(step), onFlink)
	case g.outlastsKeepFor(step):
		return fmt.Errorf("%s gives a batch the time of its last element, for which later steps may wait: say with %s how much later than its first that can be, which is more than its MaxBufferingDuration", label(step), keepFor)
	case isStateful(step) && !isBatcher(step) && g.KeepFor == 0:
		return fmt.Errorf("%s has state or timers, which Prism keeps only in memory: say with %s how long it may keep an element, and acks will wait that long; or %s", label(step), keepFor, onFlink)
	case restamps && g.KeepFor == 0:
		return fmt.Errorf("%s sets timestamps, and can move an element past the time that its ack waits for: give the time to the read with source.TimestampFunc, or say with %s how far forward it may move one", label(step), keepFor)
	case restamps && (isStateful(step) || step.DoFn.IsSplittable()) && g.first(g.after(outputs(step)...), groupsInWindows) != nil:
		return fmt.Errorf("%s gives its output timestamps that a later grouping could drop as late, unseen: emit without a timestamp, and where a timer emits, set it with timers.WithOutputTimestamp", label(step))
	case groupsInWindows(step) && g.frameOf(step).Grain > 0 && r.plan.Timing.Has(PlainHop):
		return fmt.Errorf("%s has early panes that discard, which a crash would count twice in a pipeline with a splittable DoFn or a windowed side input: add beam.PanesAccumulate(), or leave out the early trigger", label(step))
	case g.emitsLate(step):
		return lateEmitError(step)
	}
	return nil
}

func hasSideInput(step *graph.MultiEdge) bool { return step.Op == graph.ParDo && len(step.Input) > 1 }

func hasEndlessSideInput(step *graph.MultiEdge) bool {
	return slices.ContainsFunc(step.Input, func(in *graph.Inbound) bool { return in.Kind != graph.Main && !in.From.Bounded() })
}

func canWatch(step *graph.MultiEdge) bool {
	return len(step.Output) > 0 || step.DoFn != nil && !step.DoFn.IsSplittable()
}

// emitsLate reports whether the step can emit in FinishBundle, on the way to a
// grouping that would drop such elements as late. Nothing is late for the
// global window.
func (g *Graph) emitsLate(step *graph.MultiEdge) bool {
	return emitsAtFinish(step) && g.first(g.after(outputs(step)...), func(later *graph.MultiEdge) bool {
		return groupsInWindows(later) && g.leadsToWrite(later)
	}) != nil
}

func lateEmitError(step *graph.MultiEdge) error {
	return fmt.Errorf("%s can emit in FinishBundle, where Beam stamps elements with the year 1970, so a later grouping would drop them as late: move it after the grouping, or have ProcessElement return its output", label(step))
}

func oneFileError(step *graph.MultiEdge) error {
	return fmt.Errorf("%s writes one file of a fixed name, so each window would overwrite the last: write a stream to files with package connector/archive", label(step))
}

// sideConsumers returns the steps that have something made from r's messages as a side input.
func (g *Graph) sideConsumers(r *read) stepSet {
	reached, consumers := g.after(r.messages), stepSet{}
	for _, step := range g.steps {
		for _, in := range step.Input {
			if in.Kind != graph.Main && (in.From == r.messages || reached[g.producers[in.From]]) {
				consumers[step] = true
			}
		}
	}
	return consumers
}

func sideInputError(step *graph.MultiEdge) error {
	return fmt.Errorf("%s has them as a side input, which no ack waits for: put both streams in the same windows, and join them with beam.CoGroupByKey", label(step))
}
