package ackplan

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/funcx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window/trigger"
)

// Check returns, with its fix, the first way in which the pipeline could ack a
// message before a write that depends on it. durable says that the runner
// checkpoints what a bundle outputs, so that a plain read may be shuffled.
func (g *Graph) Check(durable bool) error {
	for _, step := range g.steps {
		source, ok := doFn[Source](step)
		if !ok {
			continue
		}
		read, messages := source.Describe(), step.Output[0].To
		var err error
		switch {
		case read.WithReceipts:
			err = g.checkReceipts(read, messages)
		case !durable:
			err = g.checkPlain(messages)
		default:
			err = g.checkCheckpointed(messages)
		}
		if err != nil {
			return fmt.Errorf("this pipeline could lose messages of %s: %w", read.Name, err)
		}
	}
	return nil
}

const useReceipts = "read with source.ReadWithReceipts, and give the output of every write to source.AckAfter"

// checkPlain wants every write in the source's own bundle.
func (g *Graph) checkPlain(messages *graph.Node) error {
	if step := g.sideConsumer(messages); step != nil {
		return sideInputError(step)
	}
	reached := g.after(messages)
	for _, step := range g.steps {
		if !reached[step] || !breaksFusion(step) {
			continue
		}
		if write := g.first(g.from(step), mayWrite); write != nil {
			return fmt.Errorf("they are acked once they reach %s, where Prism keeps them only in memory, and so before %s has run: %s", label(step), label(write), useReceipts)
		}
	}
	return nil
}

// checkCheckpointed wants nothing dropped once the checkpoint that holds it has been acked.
func (g *Graph) checkCheckpointed(messages *graph.Node) error {
	if step := g.first(g.after(messages), g.emitsLate); step != nil {
		return lateEmitError(step)
	}
	return nil
}

// checkReceipts wants every write either in the source's bundle or ahead of the
// acks, and nothing that can keep an element back past the end of its window.
func (g *Graph) checkReceipts(read Read, messages *graph.Node) error {
	acker := slices.IndexFunc(g.steps, func(step *graph.MultiEdge) bool {
		fn, ok := doFn[Acker](step)
		return ok && fn.AcksFor() == read.Key
	})
	if acker < 0 {
		return errors.New("their receipts are not given to source.AckAfter, so they would never be acked")
	}
	if step := g.sideConsumer(messages); step != nil {
		return sideInputError(step)
	}
	reached, awaited, unfused := g.after(messages), g.before(g.steps[acker]), stepSet{}
	for _, step := range g.steps {
		// Steps that lead to no write, AckAfter's own among them, can do no harm.
		if !reached[step] || g.first(g.from(step), mayWrite) == nil {
			continue
		}
		if breaksFusion(step) {
			maps.Copy(unfused, g.from(step))
		}
		if err := g.checkTiming(step, read.Windows, reached); err != nil {
			return err
		}
	}
	if write := g.first(unfused, func(step *graph.MultiEdge) bool { return mayWrite(step) && !awaited[step] }); write != nil {
		return fmt.Errorf("source.AckAfter does not wait for %s: give it an output of that step too (for a sink, its Done)", label(write))
	}
	return nil
}

func (g *Graph) checkTiming(step *graph.MultiEdge, acked *window.Fn, reached stepSet) error {
	switch {
	case isStateful(step):
		return fmt.Errorf("%s has state or timers, and can keep an element until after its ack: use windows, or source.Read on Flink", label(step))
	case setsTimestamps(step) && g.first(g.after(outputs(step)...), g.leadsToLaterWrite) != nil:
		return fmt.Errorf("%s sets timestamps, and can move an element past the window that its ack waits for: use source.TimestampAttribute", label(step))
	case g.emitsLate(step):
		return lateEmitError(step)
	case step.Op == graph.WindowInto && step.WindowFn.Kind == window.SlidingWindows:
		if earlier := g.first(g.before(step), func(s *graph.MultiEdge) bool { return reached[s] && groups(s) }); earlier != nil {
			return fmt.Errorf("sliding windows after %s move its output into windows that end after the ack: window the messages once", label(earlier))
		}
	case groups(step):
		strategy := step.Input[0].From.WindowingStrategy()
		if !strategy.Fn.Equals(acked) || acked.Kind == window.GlobalWindows {
			return fmt.Errorf("%s groups in %s, but source.AckAfter was given %s: give both the same fixed or sliding windows", label(step), describe(strategy.Fn), describe(acked))
		}
		if !firesOnTime(strategy) {
			return fmt.Errorf("%s has a trigger that can hold its output past the end of the window, when the ack is sent: use the default trigger", label(step))
		}
	}
	return nil
}

func (g *Graph) leadsToLaterWrite(step *graph.MultiEdge) bool {
	return breaksFusion(step) && g.first(g.from(step), mayWrite) != nil
}

// emitsLate leaves out the global window, for which nothing is late.
func (g *Graph) emitsLate(step *graph.MultiEdge) bool {
	return emitsAtFinish(step) && g.first(g.after(outputs(step)...), func(later *graph.MultiEdge) bool {
		return groups(later) && later.Input[0].From.WindowingStrategy().Fn.Kind != window.GlobalWindows && g.leadsToLaterWrite(later)
	}) != nil
}

func lateEmitError(step *graph.MultiEdge) error {
	return fmt.Errorf("%s can emit in FinishBundle, where Beam stamps elements with the year 1970, so a later grouping would drop them as late: move it after the grouping, or have ProcessElement return its output", label(step))
}

// from returns step and all that follows it.
func (g *Graph) from(step *graph.MultiEdge) stepSet {
	steps := g.after(outputs(step)...)
	steps[step] = true
	return steps
}

// sideConsumer returns a step that has something made from messages as a side input.
func (g *Graph) sideConsumer(messages *graph.Node) *graph.MultiEdge {
	reached := g.after(messages)
	for _, step := range g.steps {
		for _, in := range step.Input {
			if in.Kind != graph.Main && (in.From == messages || reached[g.producers[in.From]]) {
				return step
			}
		}
	}
	return nil
}

func sideInputError(step *graph.MultiEdge) error {
	return fmt.Errorf("%s has them as a side input, which no ack waits for: join with beam.CoGroupByKey, and %s", label(step), useReceipts)
}

func groups(step *graph.MultiEdge) bool { return step.Op == graph.CoGBK }

func firesOnTime(strategy *window.WindowingStrategy) bool {
	switch strategy.Trigger.(type) {
	case nil, *trigger.DefaultTrigger, trigger.DefaultTrigger, *trigger.AfterEndOfWindowTrigger:
		return true // No element is late, so allowed lateness adds no firing.
	default:
		return false
	}
}

func setsTimestamps(step *graph.MultiEdge) bool {
	if _, own := ours(step); own || step.DoFn == nil {
		return false
	}
	process := step.DoFn.ProcessElementFn()
	if _, returnsTime := process.OutEventTime(); returnsTime {
		return true
	}
	return slices.ContainsFunc(process.Params(funcx.FnEmit), func(i int) bool {
		return funcx.IsEmitWithEventTime(process.Param[i].T)
	})
}

func emitsAtFinish(step *graph.MultiEdge) bool {
	if _, own := ours(step); own || step.DoFn == nil {
		return false
	}
	finish := step.DoFn.FinishBundleFn()
	return finish != nil && len(finish.Params(funcx.FnEmit)) > 0
}

func describe(windows *window.Fn) string {
	switch windows.Kind {
	case window.FixedWindows:
		return fmt.Sprintf("fixed windows of %v", windows.Size)
	case window.SlidingWindows:
		return fmt.Sprintf("sliding windows of %v every %v", windows.Size, windows.Period)
	case window.Sessions:
		return "sessions"
	default:
		return "no windows"
	}
}
