// Package steps follows the user's steps through a worker: how many elements pass each,
// which one is stuck, and their Beam metrics.
//
// It adds no work for each element. Beam counts elements anyway, and reports the
// counts at the end of each bundle. A long bundle is asked for them each second, as
// a runner may ask. If no count has moved, the stack of the bundle's goroutine says
// which step it is in.
package steps

import (
	"context"
	"slices"
)

// Graph is a pipeline as its author wrote it. It travels to workers as JSON.
type Graph struct {
	// ID is the same through all the restarts of a job.
	ID string
	// Steps has each step after those that it reads from.
	Steps []Step
}

// A Step is one of Beam's transforms, or several that the user added with one call, such as a read.
type Step struct {
	Name      string
	Resources []string `json:",omitempty"`
	// Ours says that the step is the connector's code. If it stalls, it is waiting for
	// something else.
	Ours bool `json:",omitempty"`
	// AfterRead says that the messages of a read reach the step.
	AfterRead bool `json:",omitempty"`
	// Scope is the ID of the composite that the step stands for, if any. A runner names
	// the parts of a Combine after this ID.
	Scope      string `json:",omitempty"`
	Transforms []Transform
}

func (s Step) code() (names []string) {
	for _, t := range s.Transforms {
		if t.Code != "" {
			names = append(names, plain(t.Code))
		}
	}
	return names
}

// Transform is one edge of Beam's graph. The IDs are those that runners use.
type Transform struct {
	ID string
	// Code is the full name of the DoFn or CombineFn. The names of its frames on a stack
	// begin with it.
	Code    string `json:",omitempty"`
	Counts  Counts
	Inputs  []string `json:",omitempty"`
	Sides   []string `json:",omitempty"`
	Outputs []string `json:",omitempty"`
}

// Counts says which of a transform's elements a worker counts. The runner does the rest of the work unseen.
type Counts int

// The values of Counts.
const (
	InAndOut   Counts = iota // A ParDo or a WindowInto.
	OutOnly                  // A Combine.
	PassesOn                 // A Flatten or a Reshuffle, whose output is its input.
	AsConsumed               // A grouping or an Impulse, whose output is what the next step takes.
)

// stepOf returns the index of the step that has a transform or a scope, or -1 if the
// user's graph lacks it, as when the connector added it.
func (g *Graph) stepOf(id string) int {
	return slices.IndexFunc(g.Steps, func(s Step) bool {
		return id != "" && s.Scope == id || slices.ContainsFunc(s.Transforms, func(t Transform) bool { return t.ID == id })
	})
}

type graphKey struct{}

// Attach returns a context with which a submission finds g.
func (g *Graph) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, graphKey{}, g)
}

// Attached returns the graph of [Graph.Attach], or nil.
func Attached(ctx context.Context) *Graph {
	g, _ := ctx.Value(graphKey{}).(*Graph)
	return g
}
