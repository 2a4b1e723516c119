package jobservice

import (
	"maps"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"google.golang.org/protobuf/proto"
)

const stableInputRequirement = "beam:requirement:pardo:stable_input:v1"

// stabilizeGroups has the runner checkpoint each group before the next step sees
// it, which the Go SDK has no way to ask for. It is for the exact jobs of a0ed2ce,
// whose checkpoints hold such groups: no other graph would write them.
//
// Steps with state or side inputs are left alone, since their timers and windows
// would not wait with their input.
func stabilizeGroups(pipeline *pipepb.Pipeline) (err error) {
	transforms, grouped := pipeline.GetComponents().GetTransforms(), groupsThatCanWait(pipeline.GetComponents())
	for _, transform := range transforms {
		inputs, pardo := transform.GetInputs(), parDoOf(transform)
		if pardo == nil || len(inputs) != 1 || !grouped[inputs["i0"]] || hasState(pardo) || pardo.GetRestrictionCoderId() != "" {
			continue
		}
		pardo.RequiresStableInput = true
		if transform.Spec.Payload, err = proto.Marshal(pardo); err != nil {
			return err
		}
		if !slices.Contains(pipeline.Requirements, stableInputRequirement) {
			pipeline.Requirements = append(pipeline.Requirements, stableInputRequirement)
		}
	}
	return nil
}

// groupsThatCanWait returns the outputs of groupings, but for two kinds. Bounded
// ones are left out, since the runner gets past a group that has waited only if
// another watermark comes, and none does there. Those of the global window, and all
// made from them, are left out since a drain would make them wait, and the runner
// would then spin for ever.
func groupsThatCanWait(components *pipepb.Components) map[string]bool {
	grouped, consumers := map[string]bool{}, map[string][]*pipepb.PTransform{}
	inReshuffles := partsOfReshuffles(components) // They group in the global window, but hold nothing.
	var global []string
	for id, transform := range components.GetTransforms() {
		if len(transform.GetSubtransforms()) == 0 {
			for _, input := range transform.GetInputs() {
				consumers[input] = append(consumers[input], transform)
			}
		}
		if transform.GetSpec().GetUrn() != graphx.URNGBK || slices.Contains(inReshuffles, id) {
			continue
		}
		for _, name := range transform.GetOutputs() {
			output := components.GetPcollections()[name]
			grouped[name] = output.GetIsBounded() == pipepb.IsBounded_UNBOUNDED
			if grouped[name] && components.GetWindowingStrategies()[output.GetWindowingStrategyId()].GetWindowFn().GetUrn() == graphx.URNGlobalWindowsWindowFn {
				global = append(global, name)
			}
		}
	}
	for ; len(global) > 0; global = global[1:] {
		for _, transform := range consumers[global[0]] {
			global = slices.AppendSeq(global, maps.Values(transform.GetOutputs()))
		}
		delete(consumers, global[0])
		delete(grouped, global[0])
	}
	return grouped
}
