package ackplan

import (
	"cmp"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window/trigger"

	"github.com/beampubsub/beampubsub/internal/beam/rows"
)

// frameOf describes a grouping.
func (g inMemory) frameOf(grouping *graph.MultiEdge) rows.Frame {
	strategy := windowing(grouping)
	f := rows.Frame{Accumulates: strategy.AccumulationMode == window.Accumulating, Sessions: strategy.Fn.Kind == window.Sessions, Checkpointed: g.Exact}
	if inGlobalWindow(grouping) && !g.Exact { // Prism groups in the global window only behind a read that ends, so nothing is late or early.
		return f
	}
	if !inGlobalWindow(grouping) {
		f.Size, f.Lateness = mtime.FromDuration(cmp.Or(strategy.Fn.Size, strategy.Fn.Gap)), mtime.Time(strategy.AllowedLateness)
	}
	f.Fused = !slices.ContainsFunc(grouping.Input, func(in *graph.Inbound) bool { return !g.inReadsBundle(in.From) })
	if _, once := strategy.Trigger.(*trigger.NeverTrigger); once || f.Accumulates {
		f.Wait = f.Lateness
	} else if !f.Sessions { // A pane that was cut from a session could not merge with the rest.
		f.Grain = mtime.FromDuration(earlyEvery(strategy.Trigger))
	}
	return f
}

// runnerTriggers reports whether a grouping keeps its own trigger. Otherwise the stamps decide when its panes are released.
func runnerTriggers(grouping *graph.MultiEdge, f rows.Frame) bool {
	return f.Wait > 0 || f.Accumulates || f.Grain == 0 && earlyEvery(windowing(grouping).Trigger) > 0
}

// inReadsBundle reports whether the elements of col are made in the bundle of a read.
func (g *Graph) inReadsBundle(col *graph.Node) bool {
	step := g.producers[col]
	return isRead(step) || !shuffles(step) && g.inReadsBundle(step.Input[0].From)
}

// byCountEvery is the time between early panes for a trigger that names no
// delay, such as one that counts elements.
const byCountEvery = time.Second

// earlyEvery returns about how often a trigger fires before the end of a window, or zero if it does not.
func earlyEvery(t trigger.Trigger) (every time.Duration) {
	switch t := t.(type) {
	case *trigger.AlwaysTrigger, *trigger.AfterCountTrigger, *trigger.AfterSynchronizedProcessingTimeTrigger:
		return byCountEvery
	case *trigger.AfterProcessingTimeTrigger:
		for _, transform := range t.TimestampTransforms() {
			switch transform := transform.(type) {
			case trigger.DelayTransform:
				every += time.Duration(transform.Delay) * time.Millisecond
			case trigger.AlignToTransform:
				every += time.Duration(transform.Period) * time.Millisecond
			}
		}
		return max(every, time.Millisecond)
	case *trigger.AfterEndOfWindowTrigger:
		return earlyEvery(t.Early())
	}
	for _, part := range partsOf(t) {
		if d := earlyEvery(part); d > 0 && (every == 0 || d < every) {
			every = d
		}
	}
	return every
}

func partsOf(t trigger.Trigger) []trigger.Trigger {
	switch t := t.(type) {
	case *trigger.AfterEndOfWindowTrigger:
		return []trigger.Trigger{t.Early(), t.Late()}
	case *trigger.RepeatTrigger:
		return []trigger.Trigger{t.SubTrigger()}
	case *trigger.OrFinallyTrigger:
		return []trigger.Trigger{t.Main(), t.Finally()}
	case *trigger.AfterEachTrigger:
		return t.Subtriggers()
	case interface{ SubTriggers() []trigger.Trigger }:
		return t.SubTriggers()
	default:
		return nil
	}
}

func hasDefaultTrigger(grouping *graph.MultiEdge) bool {
	switch windowing(grouping).Trigger.(type) {
	case trigger.DefaultTrigger, *trigger.DefaultTrigger, nil:
		return true
	default:
		return false
	}
}
