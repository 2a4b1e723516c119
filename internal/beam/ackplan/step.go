package ackplan

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/funcx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/beam/timerfix"
)

var transformsPath = reflect.TypeFor[connector.Message]().PkgPath() + "/"

// ours returns the name of one of the connector's own DoFns, as in "sink.writeFn".
// They keep their elements' timestamps and windows.
func ours(step *graph.MultiEdge) (name string, ok bool) {
	if step.DoFn == nil {
		return "", false
	}
	name, ok = strings.CutPrefix(step.DoFn.Name(), transformsPath)
	return name, ok && !strings.Contains(name, "_test.")
}

// harmless are the DoFns that are known to write nothing. A name that goes out
// of date makes its step count as a write, which is the safe mistake.
var harmless = []string{"source.discardProbe", "source.decodeFn"}

// mayWrite reports whether the step may have an effect outside the pipeline.
// That is true of nearly any DoFn, since a graph does not show what code does.
func mayWrite(step *graph.MultiEdge) bool {
	if name, ok := ours(step); ok && slices.Contains(harmless, name) || asserts(step) {
		return false
	}
	return step.Op == graph.ParDo || step.Op == graph.External
}

// breaksFusion reports whether the step runs in a later bundle than its input was made in.
func breaksFusion(step *graph.MultiEdge, r runner.Traits) bool {
	if step.Op == graph.ParDo {
		return step.DoFn.IsSplittable() || isStateful(step) || len(step.Input) > 1 && !r.FusesSideInputs
	}
	return step.Op != graph.WindowInto
}

func shuffles(step *graph.MultiEdge) bool { return breaksFusion(step, runner.Prism) }

// fused returns the steps that run in r's own bundle on Prism.
func (g *Graph) fused(r *read) stepSet { return g.until(shuffles, r.messages) }

// outlastsBundle reports whether the step can leave a hold on its bundle's messages.
func outlastsBundle(step *graph.MultiEdge) bool {
	name, _ := ours(step)
	return name == "sink.writeFn" || name == "archive.writeFn"
}

// isPlain reports whether the step cannot take a late element in its own
// window. Beam gives a splittable DoFn's output no pane, which loses the stamp,
// and Prism forgets a closed window's side inputs.
func isPlain(step *graph.MultiEdge) bool {
	return step.Op == graph.ParDo && (step.DoFn.IsSplittable() || hasWindowedSideInput(step))
}

func hasWindowedSideInput(step *graph.MultiEdge) bool {
	return slices.ContainsFunc(step.Input, func(in *graph.Inbound) bool {
		return in.Kind != graph.Main && in.From.WindowingStrategy().Fn.Kind != window.GlobalWindows
	})
}

func groups(step *graph.MultiEdge) bool { return step.Op == graph.CoGBK }

func windowing(step *graph.MultiEdge) *window.WindowingStrategy {
	return step.Input[0].From.WindowingStrategy()
}

func inGlobalWindow(step *graph.MultiEdge) bool {
	return windowing(step).Fn.Kind == window.GlobalWindows
}

func groupsInWindows(step *graph.MultiEdge) bool { return groups(step) && !inGlobalWindow(step) }

// ClosesWindows reports whether an element can come too late for the step. The global window does not end.
func ClosesWindows(step *graph.MultiEdge) bool { return makesRows(step) && !inGlobalWindow(step) }

func isStateful(step *graph.MultiEdge) bool {
	return hasTimers(step) || step.DoFn != nil && len(step.DoFn.PipelineState()) > 0
}

func hasTimers(step *graph.MultiEdge) (has bool) {
	if step.DoFn != nil {
		_, has = step.DoFn.ProcessElementFn().TimerProvider()
	}
	return has
}

func hasClockTimers(step *graph.MultiEdge) bool {
	families, _ := step.DoFn.PipelineTimers()
	return slices.ContainsFunc(families, func(family timers.PipelineTimer) bool {
		return slices.Contains(slices.Collect(maps.Values(family.Timers())), timers.ProcessingTimeDomain)
	})
}

// isEndless reports whether the step makes a stream of its own, as periodic.Impulse does.
func isEndless(step *graph.MultiEdge) bool {
	if step.DoFn == nil {
		return false
	}
	_, resumes := step.DoFn.ProcessElementFn().ProcessContinuation()
	return resumes
}

func setsWatermark(step *graph.MultiEdge) bool {
	return step.DoFn != nil && step.DoFn.IsSplittable() && (*graph.SplittableDoFn)(step.DoFn).IsWatermarkEstimating()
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

// writesOneFile is true of Beam's file sinks, which create the same file for each window.
func writesOneFile(step *graph.MultiEdge) bool {
	name, isBeamIO := strings.CutPrefix(step.Name(), "github.com/apache/beam/sdks/v2/go/pkg/beam/io/")
	return isBeamIO && slices.Contains([]string{"textio.writeFileFn", "avroio.writeAvroFn", "parquetio.parquetWriteFn"}, name)
}

// transformID is the name by which runners and workers know a step.
func transformID(step *graph.MultiEdge) string { return fmt.Sprint("e", step.ID()) }

// label names a step for a person.
func label(step *graph.MultiEdge) string {
	scope := strings.TrimPrefix(step.Scope().String(), "root/")
	if _, ok := ours(step); ok {
		return scope
	}
	name := step.Name()
	if step.Op == graph.CoGBK {
		name = "GroupByKey"
	}
	name = name[strings.LastIndexByte(name, '/')+1:]
	if scope == "root" || scope == "CoGroupByKey" || scope == name {
		return name
	}
	return name + " in " + scope
}

// maxBuffering reports whether the step is Beam's batch.GroupIntoBatches, and
// returns its MaxBufferingDuration. That step has state, but its code is known,
// so the user need not say how long it keeps an element.

func maxBuffering(step *graph.MultiEdge) (_ time.Duration, batches bool) {
	if step.DoFn == nil {
		return 0, false
	}
	return timerfix.Batches(step.DoFn.Recv)
}

func isBatcher(step *graph.MultiEdge) bool {
	_, batches := maxBuffering(step)
	return batches
}

// batchesToTheEnd reports whether the step keeps a batch that does not fill until its input ends.
func batchesToTheEnd(step *graph.MultiEdge) bool {
	limit, batches := maxBuffering(step)
	return batches && limit == 0 && inGlobalWindow(step)
}

func batchHop(step *graph.MultiEdge, keep mtime.Time) Hop {
	limit, _ := maxBuffering(step)
	switch {
	case !inGlobalWindow(step):
		return Hop{Kind: StateHop, Wait: mtime.Time(windowing(step).AllowedLateness)}
	case limit == 0:
		return Hop{Kind: GroupHop}
	default:
		return Hop{Kind: StateHop, Wait: max(keep, mtime.FromDuration(limit)), ByClock: true}
	}
}

// outlastsKeepFor reports whether the step makes batches in the global window
// that can span KeepFor or more, and later steps may wait for them. A batch has
// the time of its last element, which the acks of its first messages would not
// wait for.
func (g inMemory) outlastsKeepFor(step *graph.MultiEdge) bool {
	limit, _ := maxBuffering(step)
	return limit > 0 && limit >= g.KeepFor && inGlobalWindow(step) && g.hasLaterSteps(step)
}
