package graphedit

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
)

// Upstream returns the DoFns of type T that the elements of col come from,
// however many steps lie between. It does not follow side inputs.
func Upstream[T any](s beam.Scope, col beam.PCollection) (found []T) {
	makers := makers(s)
	for pending := []*graph.Node{nodeOf(col)}; len(pending) > 0; pending = pending[1:] {
		step := makers[pending[0]]
		if step == nil {
			continue
		}
		delete(makers, pending[0]) // Two paths may lead to one step.
		if step.DoFn != nil {
			if fn, ok := step.DoFn.Recv.(T); ok {
				found = append(found, fn)
			}
		}
		for _, in := range step.Input {
			if in.Kind == graph.Main {
				pending = append(pending, in.From)
			}
		}
	}
	return found
}

func makers(s beam.Scope) map[*graph.Node]*graph.MultiEdge {
	makers := map[*graph.Node]*graph.MultiEdge{}
	for _, step := range *Field[[]*graph.MultiEdge](GraphOf(s), "edges") {
		for _, out := range step.Output {
			makers[out.To] = step
		}
	}
	return makers
}
