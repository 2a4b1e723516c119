package ackplan

import (
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
)

// A Deduplicator is the DoFn that keeps the IDs of a read's messages in Beam's state.
type Deduplicator interface{ RemovesRedeliveries() }

// RemovesRedeliveries reports whether the graph has a [Deduplicator].
func (g *Graph) RemovesRedeliveries() bool {
	return slices.ContainsFunc(g.steps, isDeduplicator)
}

func isDeduplicator(step *graph.MultiEdge) bool {
	_, ok := doFn[Deduplicator](step)
	return ok
}
