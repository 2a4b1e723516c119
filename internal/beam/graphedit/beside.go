package graphedit

import (
	"maps"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
)

// Prism gives the consumers of a shuffle a stage each, and fuses only a step with
// what follows it. To put a step elsewhere in a stage, Prism is told that it reads
// one more output of a ParDo there, and [Restore] takes that back in the worker.
const (
	besideScope = "beampubsub.Beside"
	firstScope  = "beampubsub.First"
)

// A Transform adds one step, with one output.
type Transform func(beam.Scope, beam.PCollection) beam.PCollection

// Beside applies transform to the input of a ParDo, in the same bundles as that
// ParDo. So the result's watermark waits for the ParDo, even if that has no
// output of its own.
func Beside(s beam.Scope, parDo *graph.MultiEdge, transform Transform) beam.PCollection {
	return transform(s.Scope(besideScope), pretend(s, parDo, parDo.Input[0].From))
}

// First puts transform at the start of the stage in which a ParDo makes col.
// input has the type and windows of that stage's input. This is how a step gets
// between the halves of a Combine that the runner has divided.
func First(s beam.Scope, col beam.PCollection, input *graph.Node, transform Transform) {
	transform(s.Scope(firstScope), pretend(s, makers(s)[nodeOf(col)], input))
}

func pretend(s beam.Scope, parDo *graph.MultiEdge, like *graph.Node) beam.PCollection {
	output := newNodeLike(s, like)
	parDo.Output = append(parDo.Output, &graph.Outbound{To: output, Type: like.Type()})
	return Collection(output)
}

// Restore moves the steps of [Beside] and [First] to where they were meant to be.
func Restore(stage *fnpb.ProcessBundleDescriptor) {
	for _, step := range stage.GetTransforms() {
		first := strings.Contains(step.GetUniqueName(), "/"+firstScope)
		if !first && !strings.Contains(step.GetUniqueName(), "/"+besideScope) {
			continue
		}
		pretended := step.GetInputs()["i0"]
		for _, parDo := range stage.GetTransforms() {
			outputs := len(parDo.GetOutputs())
			maps.DeleteFunc(parDo.GetOutputs(), func(_, output string) bool { return output == pretended })
			if len(parDo.GetOutputs()) < outputs {
				step.Inputs["i0"] = parDo.GetInputs()["i0"]
			}
		}
		if first {
			step.Inputs["i0"] = replaceInput(stage, step.GetOutputs()["i0"])
		}
	}
}

// replaceInput makes the steps that read the stage's input read another collection, and returns the input.
func replaceInput(stage *fnpb.ProcessBundleDescriptor, with string) (input string) {
	for _, source := range stage.GetTransforms() {
		for _, output := range source.GetOutputs() { // The source is the step with no input. Each runner has its own name for it.
			if len(source.GetInputs()) == 0 {
				input = output
			}
		}
	}
	for _, step := range stage.GetTransforms() {
		for name, col := range step.GetInputs() {
			if col == input {
				step.Inputs[name] = with
			}
		}
	}
	return input
}
