package ackplan

import (
	"slices"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// asserts reports whether the step is part of an assertion of Beam's passert, and so writes nothing.
func asserts(step *graph.MultiEdge) bool {
	if strings.HasPrefix(step.Name(), worker.AssertionPackage) {
		return true
	}
	// An assertion also applies Beam's general DoFns, in a scope of its own.
	for scope := step.Scope(); scope != nil; scope = scope.Parent {
		if strings.HasPrefix(scope.Label, "passert.") {
			return step.DoFn == nil || strings.HasPrefix(step.Name(), beamPath)
		}
	}
	return false
}

const beamPath = "github.com/apache/beam/"

func (g *Graph) leadsToAssertion(step *graph.MultiEdge) bool {
	following := g.from(step)
	return slices.ContainsFunc(g.steps, func(other *graph.MultiEdge) bool {
		return asserts(other) && slices.ContainsFunc(other.Input, func(in *graph.Inbound) bool { return following[other] || following[g.producers[in.From]] })
	})
}

// assertionAtEnd returns a passert step that cannot run until r has ended,
// since it needs all of r's messages. It returns nil if there is none.
func (g *Graph) assertionAtEnd(r *read) *graph.MultiEdge {
	waiting := g.sideConsumers(r)
	for step := range g.after(r.messages) {
		waiting[step] = waiting[step] || groups(step) && inGlobalWindow(step)
	}
	return g.first(waiting, asserts)
}
