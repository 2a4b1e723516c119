package jobservice

import (
	"maps"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/internal/beam/timerfix"
)

func adaptToFlink(pipeline *pipepb.Pipeline, job *FlinkJob) error {
	components := pipeline.GetComponents()
	if impulse := joinRoots(components); job.Unchained {
		unchain(pipeline, impulse)
	}
	separateSiblings(pipeline)
	separateSplittableCoders(components)
	for _, strategy := range components.GetWindowingStrategies() {
		// The Go SDK says "no early panes" in a way that the job server fails on.
		if atEnd := strategy.GetTrigger().GetAfterEndOfWindow(); atEnd.GetEarlyFirings().GetDefault() != nil {
			atEnd.EarlyFirings = nil
		}
		if job.Rows != nil && strategy.GetAccumulationMode() == pipepb.AccumulationMode_ACCUMULATING {
			completePanes(strategy)
		}
	}
	if err := letTimersDrain(components); err != nil || !job.StableGroups {
		return err
	}
	return stabilizeGroups(pipeline)
}

// completePanes has every element of a window whose panes accumulate come out in some pane.
func completePanes(strategy *pipepb.WindowingStrategy) {
	early := strategy.GetTrigger()
	if atEnd := early.GetAfterEndOfWindow(); atEnd != nil {
		if early = atEnd.GetEarlyFirings(); atEnd.LateFirings == nil { // The runner would drop what the lateness allows.
			atEnd.LateFirings = &pipepb.Trigger{Trigger: &pipepb.Trigger_ElementCount_{ElementCount: &pipepb.Trigger_ElementCount{ElementCount: 1}}}
		}
	}
	// A late part's early panes are dropped, so the part needs a last pane even if
	// nothing has come since.
	if early != nil && early.GetDefault() == nil && early.GetNever() == nil && strategy.GetWindowFn().GetUrn() != graphx.URNGlobalWindowsWindowFn {
		strategy.ClosingBehavior = pipepb.ClosingBehavior_EMIT_ALWAYS
	}
}

// joinRoots feeds every root of a pipeline from one impulse, which it returns.
//
// Flink restarts only the connected part of a job that failed, and Beam keeps a
// task manager's worker while any part uses it. With several parts, a restarted
// task would get its old worker back, clients and all, even if that were dead.
func joinRoots(components *pipepb.Components) (impulse *pipepb.PTransform) {
	for _, id := range slices.Sorted(maps.Keys(components.GetTransforms())) {
		transform := components.GetTransforms()[id]
		switch {
		case transform.GetSpec().GetUrn() != graphx.URNImpulse:
		case impulse == nil:
			impulse = transform
		default:
			transform.Spec = &pipepb.FunctionSpec{Urn: graphx.URNFlatten}
			transform.Inputs = map[string]string{"i0": impulse.GetOutputs()["i0"]}
		}
	}
	return impulse
}

// unchain puts a shuffle behind the impulse, as any parallelism above one does. Flink
// knows the impulse's state by a hash of what runs in the same task.
func unchain(pipeline *pipepb.Pipeline, impulse *pipepb.PTransform) {
	const name, shuffle = "beampubsub-impulse", "beampubsub-unchain"
	components, output := pipeline.GetComponents(), impulse.GetOutputs()["i0"]
	components.Pcollections[name] = proto.CloneOf(components.Pcollections[output])
	components.Pcollections[name].UniqueName, impulse.Outputs["i0"] = name, name
	components.Transforms[shuffle] = &pipepb.PTransform{
		UniqueName: shuffle, Spec: &pipepb.FunctionSpec{Urn: graphx.URNReshuffle},
		Inputs: map[string]string{"i0": name}, Outputs: map[string]string{"i0": output},
	}
	pipeline.RootTransformIds = append(pipeline.RootTransformIds, shuffle)
}

// letTimersDrain gives stand-ins to the timers of processing time, which a drain would wait for for ever.
func letTimersDrain(components *pipepb.Components) (err error) {
	for _, transform := range components.GetTransforms() {
		if pardo := parDoOf(transform); timerfix.AddStandIns(pardo) {
			if transform.Spec.Payload, err = proto.Marshal(pardo); err != nil {
				return err
			}
		}
	}
	return nil
}

// separateSplittableCoders gives the input of each splittable DoFn a coder ID of its
// own. The job server names a restriction's coder after that ID, and so would mix up
// the restrictions of two DoFns that have the same type of element.
func separateSplittableCoders(components *pipepb.Components) {
	for _, transform := range components.GetTransforms() {
		if parDoOf(transform).GetRestrictionCoderId() == "" {
			continue
		}
		name := transform.GetInputs()["i0"]
		input, id := components.GetPcollections()[name], "splittable-"+name
		components.Coders[id] = components.Coders[input.GetCoderId()]
		input.CoderId = id
	}
}
