package steps

import (
	"regexp"
	"slices"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
)

// A stage is the steps that run in one bundle.
type stage struct {
	// counted has, for each of the stage's collections, the IDs in [counts] to which its
	// elements are added.
	counted map[string][]string
	// stepOf has the index in the graph of each transform's step. It lacks the
	// transforms that have no step.
	stepOf map[string]int
	// feeder has the transform that makes the main input of each transform, and isParDo those that call a DoFn for each element.
	feeder  map[string]string
	isParDo map[string]bool
	// input has the main input of each transform, and code the plain names of the DoFns of each step.
	input map[string]string
	code  map[int][]string
}

var (
	// A runner names the parts that it makes of a transform after that transform, as in ee5_pwr or s3/Extract.
	namedAfter = regexp.MustCompile(`[es]\d+`)
	// Flink gives each copy of a collection a number.
	copyOfCollection = regexp.MustCompile(`^(n\d+)(:\d+)?$`)
)

func newStage(g *Graph, descriptor *fnpb.ProcessBundleDescriptor) *stage {
	s := &stage{
		counted: map[string][]string{}, stepOf: map[string]int{}, feeder: map[string]string{}, isParDo: map[string]bool{},
		input: map[string]string{}, code: map[int][]string{},
	}
	maker := map[string]string{}
	for id, t := range descriptor.GetTransforms() {
		for _, output := range t.GetOutputs() {
			maker[output] = id
		}
	}
	for id, t := range descriptor.GetTransforms() {
		urn, own := t.GetSpec().GetUrn(), namedAfter.FindString(id)
		if strings.HasPrefix(urn, "beam:runner:") { // What enters or leaves the stage is counted where it is made.
			continue
		}
		input := t.GetInputs()["i0"]
		s.input[id], s.feeder[id], s.isParDo[id] = input, maker[input], urn == graphx.URNParDo || strings.Contains(urn, ":sdf_process_")
		if step := g.stepOf(own); step >= 0 {
			s.stepOf[id], s.code[step] = step, g.Steps[step].code()
			// A Combine that the runner has not divided has the URN of a ParDo, but not its frames.
			s.isParDo[id] = s.isParDo[id] && !slices.ContainsFunc(g.Steps[step].Transforms, func(t Transform) bool { return t.Counts == OutOnly })
		}
		// Of the parts of a splittable DoFn, only the first takes its elements.
		if !strings.Contains(urn, ":sdf_") || strings.Contains(urn, ":sdf_pair_with_restriction:") {
			s.counted[input] = append(s.counted[input], own)
		}
		for _, output := range t.GetOutputs() {
			if match := copyOfCollection.FindStringSubmatch(output); match != nil && !slices.Contains(s.counted[output], match[1]) {
				s.counted[output] = append(s.counted[output], match[1])
			}
		}
	}
	return s
}

// parDosTo returns the stage's ParDos on the way to a transform, from that transform
// backwards, itself included.
func (s *stage) parDosTo(id string) (parDos []string) {
	for ; id != ""; id = s.feeder[id] {
		if s.isParDo[id] {
			parDos = append(parDos, id)
		}
	}
	return parDos
}
