package ackplan

import (
	"fmt"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window/trigger"

	"github.com/beampubsub/beampubsub/internal/beam/runner"
)

// usePlainRead mends every refusal of the receipt rule, since checkpoints then hold the results.
const usePlainRead = "read with source.Read"

// checkReceipts wants, under the receipt rule, every write behind a shuffle to
// be ahead of the acks, and nothing that can keep an element past its window.
func (g *Graph) checkReceipts(r *read) error {
	for _, step := range g.steps {
		if !r.reached[step] {
			continue
		}
		if err := g.checkReceiptTiming(step, r); err != nil {
			return err
		}
	}
	if write := g.unawaitedWrite(r); write != nil {
		return fmt.Errorf("source.AckAfter does not wait for %s: give it an output of that step too (for a sink, its Done), or %s", label(write), usePlainRead)
	}
	return nil
}

// leavesResultsInCheckpoints reports whether a message of r can be acked while
// what was made from it is in a checkpoint, and not yet written.
func (g *Graph) leavesResultsInCheckpoints(r *read, traits runner.Traits) bool {
	if r.WithReceipts && g.acker(r) != nil {
		return g.checkReceipts(r) != nil
	}
	return len(g.laterWrites(r.messages, traits)) > 0
}

func (g *Graph) acker(r *read) *graph.MultiEdge {
	for _, step := range g.steps {
		if fn, ok := doFn[Acker](step); ok && fn.AcksFor() == r.Key {
			return step
		}
	}
	return nil
}

func (g *Graph) unawaitedWrite(r *read) *graph.MultiEdge {
	awaited := g.before(g.acker(r))
	for _, write := range g.laterWrites(r.messages, runner.Flink) {
		if !awaited[write] {
			return write
		}
	}
	return nil
}

func (g *Graph) checkReceiptTiming(step *graph.MultiEdge, r *read) error {
	switch {
	case isStateful(step):
		return fmt.Errorf("%s has state or timers, and can keep an element until after its receipt: %s", label(step), usePlainRead)
	case setsTimestamps(step) && g.hasLaterSteps(step):
		return fmt.Errorf("%s sets timestamps, and can move an element past the window that its receipt waits for: give the time to the read with source.TimestampFunc, or %s", label(step), usePlainRead)
	case g.emitsLate(step):
		return lateEmitError(step)
	case step.Op == graph.WindowInto && step.WindowFn.Kind == window.SlidingWindows:
		if earlier := g.first(g.before(step), func(s *graph.MultiEdge) bool { return r.reached[s] && groups(s) }); earlier != nil {
			return fmt.Errorf("sliding windows after %s move its output into windows that end after the receipt: window the messages once, or %s", label(earlier), usePlainRead)
		}
	case groups(step):
		strategy := windowing(step)
		if !strategy.Fn.Equals(r.Windows) || r.Windows.Kind == window.GlobalWindows {
			return fmt.Errorf("%s groups in %s, but source.AckAfter was given %s: give both the same fixed or sliding windows, or %s", label(step), describe(strategy.Fn), describe(r.Windows), usePlainRead)
		}
		if !firesOnTime(strategy) {
			return fmt.Errorf("%s has a trigger that can hold its output past the end of the window, when the receipt is due: use the default trigger, or %s", label(step), usePlainRead)
		}
	}
	return nil
}

func firesOnTime(strategy *window.WindowingStrategy) bool {
	switch strategy.Trigger.(type) {
	case nil, *trigger.DefaultTrigger, trigger.DefaultTrigger, *trigger.AfterEndOfWindowTrigger:
		return true // No element is late, so allowed lateness adds no firing.
	default:
		return false
	}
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
