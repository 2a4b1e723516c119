package ackplan

import (
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
)

func init() {
	register.Function1x1(passValue)
	register.Function2x2(passPair)
}

func passValue(value beam.T) beam.T                      { return value }
func passPair(key beam.X, value beam.Y) (beam.X, beam.Y) { return key, value }

// mendFlattens works around the fuser of Flink's job server, which fails on a
// Flatten if only some of its inputs pass through the runner. A step before
// each input keeps them all in the worker.
//
// A graph with no such Flatten is left as it is, so that its checkpoints still
// fit.
func (g *Graph) mendFlattens() {
	if !slices.ContainsFunc(g.steps, g.isMixedFlatten) || slices.ContainsFunc(g.steps, isExternal) {
		return
	}
	s := g.pipeline.Root().Scope("beampubsub.BeforeFlatten")
	for _, step := range g.steps {
		for i := 0; step.Op == graph.Flatten && i < len(step.Input); i++ {
			graphedit.InsertBefore(step, i, func(col beam.PCollection) beam.PCollection {
				if typex.IsKV(col.Type()) {
					return beam.ParDo(s, passPair, col)
				}
				return beam.ParDo(s, passValue, col)
			})
		}
	}
}

// isExternal reports whether the step is an external transform. The graph does
// not show how those are fused.
func isExternal(step *graph.MultiEdge) bool { return step.Op == graph.External }

func (g *Graph) isMixedFlatten(step *graph.MultiEdge) bool {
	return step.Op == graph.Flatten && slices.ContainsFunc(step.Input[1:], func(in *graph.Inbound) bool {
		return g.passesRunner(in.From) != g.passesRunner(step.Input[0].From)
	})
}

// passesRunner reports whether a collection is handed to Flink, and not only from step to step in a worker.
func (g *Graph) passesRunner(col *graph.Node) bool {
	if producer := g.producers[col]; producer.Op == graph.Impulse || runsInFlink(producer) ||
		producer.Op == graph.Flatten && g.passesRunner(producer.Input[0].From) {
		return true
	}
	inWorkers := slices.DeleteFunc(slices.Clone(g.consumers[col]), func(step *graph.MultiEdge) bool {
		return runsInFlink(step) || step.Op == graph.Flatten
	})
	// A stateful step with siblings reads a copy, which the submission makes in the worker.
	return slices.ContainsFunc(g.consumers[col], runsInFlink) || slices.ContainsFunc(inWorkers, hasSideInput) ||
		len(inWorkers) == 1 && isStateful(inWorkers[0])
}

// runsInFlink reports whether Flink runs the step itself, outside any worker. A
// CoGroupByKey of several inputs does not count: it begins and ends with steps
// in a worker.
func runsInFlink(step *graph.MultiEdge) bool {
	return step.Op == graph.Reshuffle || step.Op == graph.CoGBK && len(step.Input) == 1
}
