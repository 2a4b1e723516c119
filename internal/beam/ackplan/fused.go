package ackplan

import (
	"reflect"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"

	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// fusedSteps describes each ParDo of r's own bundle, by its transform ID:
// whether and how it may keep an element for a later bundle.
func (g *Graph) fusedSteps(r *read) map[string]acks.Step {
	steps, fused := map[string]acks.Step{}, g.fused(r)
	for step := range fused {
		if step.Op != graph.ParDo {
			continue
		}
		_, own := ours(step)
		mayMerge := func(before *graph.MultiEdge) bool { return before != step && fused[before] && !isMemoryless(before) }
		others := g.until(func(other *graph.MultiEdge) bool { return other == step }, r.messages)
		d := acks.Step{
			Traced: g.first(g.before(step), mayMerge) == nil,
			// The progress record would count a waiting message as written, unless
			// the plan says that writes can outlast the rows.
			Apart:     !g.leadsToShuffle(r, step) && (!r.plan.Recorded() || r.plan.Outlasts),
			Retriable: !own && !asserts(step) && step.DoFn.FinishBundleFn() == nil,
		}
		// A process.Map takes a hold for every element, and so sees when a message
		// has become several. Any other step takes one only for an element that
		// fails.
		mayDivide := func(before *graph.MultiEdge) bool { return before != step && !makesCalls(step) && makesSeveral(before) }
		d.Sole = d.Traced && g.first(others, r.shufflesOnItsWay) == nil && g.first(g.before(step), mayDivide) == nil
		steps[transformID(step)] = d
	}
	return steps
}

func (r *read) shufflesOnItsWay(step *graph.MultiEdge) bool { return r.reached[step] && shuffles(step) }

func (g *Graph) leadsToShuffle(r *read, step *graph.MultiEdge) bool {
	return g.first(g.from(step), r.shufflesOnItsWay) != nil
}

func makesCalls(step *graph.MultiEdge) bool {
	name, _ := ours(step)
	return name == "process.mapFn"
}

// makesSeveral reports whether a user's step can make several elements of one: by an emitter, or for each of its windows.
func makesSeveral(step *graph.MultiEdge) bool {
	if _, own := ours(step); own || step.DoFn == nil {
		return false
	}
	_, _, emits := step.DoFn.ProcessElementFn().Emits()
	_, seesWindow := step.DoFn.ProcessElementFn().Window()
	return emits || seesWindow || len(step.Input) > 1
}

// isMemoryless reports whether the step cannot mix one element into the output
// for another: it returns one output for each, or has no field to keep any in.
// A process.Map counts too, since it says which message each result came from.
func isMemoryless(step *graph.MultiEdge) bool {
	if step.DoFn == nil || step.DoFn.Recv == nil {
		return true
	}
	if name, own := ours(step); own {
		return makesCalls(step) || name == "source.decodeFn"
	}
	_, _, emits := step.DoFn.ProcessElementFn().Emits()
	fields := slices.Collect(reflectx.SkipPtr(reflect.TypeOf(step.DoFn.Recv)).Fields())
	return !emits || step.DoFn.StartBundleFn() == nil && step.DoFn.FinishBundleFn() == nil &&
		!slices.ContainsFunc(fields, func(f reflect.StructField) bool { return !f.IsExported() })
}
