package ackplan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/coder"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"

	"github.com/beampubsub/beampubsub/internal/beam/coders"
)

// Types returns a line for each type whose encoded values Flink keeps, sorted.
// With other lines, a checkpoint's bytes could be read as other values. A type
// that cannot be described has the digest of this build in its line.
//
// A line opens with the places where its type is kept, numbered as in
// [Graph.Layout], so that two types cannot swap places unseen.
//
// Named jobs store these lines, so their wording must not change.
func (g *Graph) Types() []string {
	places := map[string][]string{}
	for _, step := range g.steps {
		for _, k := range keptFor(step) {
			text, doubt := coders.Describe(k.coder, k.use)
			if doubt != "" {
				text += fmt.Sprintf(", which only the same build can resume, since %s (build %s)", doubt, buildDigest())
			}
			places[text] = append(places[text], k.place)
		}
	}
	var lines []string
	for text, at := range places {
		slices.Sort(at)
		lines = append(lines, strings.Join(slices.Compact(at), ", ")+": "+text)
	}
	slices.Sort(lines)
	return lines
}

// kept is something that Flink keeps for a step.
type kept struct {
	place string
	coder *coder.Coder
	use   coders.Use
}

// keptFor lists what Flink keeps for a step. That is nothing for a Reshuffle,
// whose elements Flink only passes on.
func keptFor(step *graph.MultiEdge) (all []kept) {
	keep := func(in *graph.Inbound, what string, c *coder.Coder, use coders.Use) {
		if c != nil {
			all = append(all, kept{fmt.Sprintf("collection %d's %s", in.From.ID(), what), c, use})
		}
	}
	_, own := ours(step)
	switch {
	case groups(step):
		for _, in := range step.Input {
			keep(in, "keys", in.From.Coder.Components[0], coders.Use{AsKey: true})
			keep(in, "values", in.From.Coder.Components[1], coders.Use{})
		}
	case step.Op == graph.Combine:
		keep(step.Input[0], "accumulators", step.AccumCoder, coders.Use{})
	case step.Op != graph.ParDo:
	case step.DoFn.IsSplittable() && !own:
		in := step.Input[0]
		keep(in, "restrictions", step.RestrictionCoder.Components[0], coders.Use{Unmended: true})
		keep(in, "watermark state", step.RestrictionCoder.Components[1], coders.Use{Unmended: true})
		fallthrough
	case len(step.Input) > 1: // Elements wait for their side inputs.
		for _, in := range step.Input {
			keep(in, "elements", in.From.Coder, coders.Use{})
		}
	}
	if isStateful(step) {
		in := step.Input[0]
		keep(in, "keys", in.From.Coder.Components[0], coders.Use{AsKey: true})
		for _, state := range step.DoFn.PipelineState() {
			keep(in, fmt.Sprintf("state %q", state.StateKey()), step.StateCoders[graphx.UserStateCoderID(state)], coders.Use{})
			keep(in, fmt.Sprintf("keys in state %q", state.StateKey()), step.StateCoders[graphx.UserStateKeyCoderID(state)], coders.Use{AsKey: true})
		}
	}
	if keepsValuesAsBytes(step) {
		keep(step.Input[0], "buffered values", step.Input[0].From.Coder.Components[1], coders.Use{Unmended: true})
	}
	return all
}

func (g *Graph) checkKeptBytes(r *read) error {
	for _, step := range g.all(r.reached, keepsValuesAsBytes) {
		if err := coders.CheckUnmended(step.Input[0].From.Coder.Components[1]); err != nil {
			return fmt.Errorf("%s encodes its values itself, and %w", label(step), err)
		}
	}
	return nil
}

// keepsValuesAsBytes is true of Beam's steps that encode their input themselves, so that no coder of their state shows it.
func keepsValuesAsBytes(step *graph.MultiEdge) bool {
	return isBatcher(step) || step.Op == graph.Combine && strings.HasPrefix(step.Name(), "github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/top.")
}
