// Package graphedit changes a copy of a built pipeline, which Beam's API has no
// way to do. It reaches private fields by name, so a Beam that renames one makes
// it panic, and its test fail.
package graphedit

import (
	"reflect"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/coder"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
)

// Copy returns a pipeline with the same steps under the same IDs. Steps can be
// added to it, and their inputs, outputs and DoFns replaced, without touching p.
// The two share their PCollections, so one of p's can be used in the copy.
func Copy(p *beam.Pipeline) *beam.Pipeline {
	g := new(*GraphOf(p.Root()))
	scopes, nodes, steps := Field[[]*graph.Scope](g, "scopes"), Field[[]*graph.Node](g, "nodes"), Field[[]*graph.MultiEdge](g, "edges")
	*scopes, *nodes, *steps = slices.Clone(*scopes), slices.Clone(*nodes), slices.Clone(*steps)
	for i, step := range *steps {
		step = new(*step)
		step.Input, step.Output = slices.Clone(step.Input), slices.Clone(step.Output)
		(*steps)[i] = step
	}
	copied := new(beam.Pipeline)
	*Field[*graph.Graph](copied, "real") = g
	return copied
}

// Collection returns the PCollection of a node, to apply transforms to.
func Collection(node *graph.Node) (col beam.PCollection) {
	*Field[*graph.Node](&col, "n") = node
	return col
}

// InsertBefore gives step, in place of an input, what transform makes of the one it has.
func InsertBefore(step *graph.MultiEdge, input int, transform func(beam.PCollection) beam.PCollection) {
	step.Input[input] = through(step.Input[input], transform)
}

// through returns an input like in, taken from what transform makes of it.
func through(in *graph.Inbound, transform func(beam.PCollection) beam.PCollection) *graph.Inbound {
	changed := *in
	changed.From = nodeOf(transform(Collection(in.From)))
	if !typex.IsCoGBK(in.From.Type()) {
		changed.From.Coder = in.From.Coder // The user may have chosen this coder.
	}
	return &changed
}

func nodeOf(col beam.PCollection) *graph.Node { return *Field[*graph.Node](&col, "n") }

// Keeping applies a DoFn, and gives its one output the type, coder and windows
// of col, whatever the DoFn's signature says.
func Keeping(s beam.Scope, col beam.PCollection, fn *graph.DoFn) beam.PCollection {
	input, step := nodeOf(col), GraphOf(s).NewEdge(*Field[*graph.Scope](&s, "scope"))
	output := newNodeLike(s, input)
	step.Op, step.DoFn = graph.ParDo, fn
	step.Input = []*graph.Inbound{{Kind: graph.Main, From: input, Type: input.Type()}}
	step.Output = []*graph.Outbound{{To: output, Type: input.Type()}}
	return Collection(output)
}

// newNodeLike returns a new collection with the type, coder and windows of
// like. A collection of groups gets only the coder of its keys: it never leaves
// its stage, and the worker, which samples its sizes, cannot encode a group.
func newNodeLike(s beam.Scope, like *graph.Node) *graph.Node {
	node := GraphOf(s).NewNode(like.Type(), like.WindowingStrategy(), like.Bounded())
	if node.Coder = like.Coder; coder.IsCoGBK(like.Coder) {
		node.Coder = like.Coder.Components[0]
	}
	return node
}

// Retype gives a new collection, which stays empty, the type of another.
func Retype(col beam.PCollection, like *graph.Node) beam.PCollection {
	*Field[typex.FullType](nodeOf(col), "t"), nodeOf(col).Coder = like.Type(), like.Coder
	return col
}

// SetWindowing changes the trigger and the lateness of a collection. It puts a copy
// of the node in its place, since the original pipeline may have that too.
func SetWindowing(s beam.Scope, node *graph.Node, to *window.WindowingStrategy) {
	changed, nodes := new(*node), *Field[[]*graph.Node](GraphOf(s), "nodes")
	*Field[*window.WindowingStrategy](changed, "w"), nodes[slices.Index(nodes, node)] = to, changed
	for _, step := range *Field[[]*graph.MultiEdge](GraphOf(s), "edges") {
		for i, in := range step.Input {
			if in.From == node {
				step.Input[i] = &graph.Inbound{Kind: in.Kind, From: changed, Type: in.Type}
			}
		}
		for i, out := range step.Output {
			if out.To == node {
				step.Output[i] = &graph.Outbound{To: changed, Type: out.Type}
			}
		}
	}
}

// Renumber gives a collection that was added to a copy another ID, which no other may have.
func Renumber(node *graph.Node, id int) { *Field[int](node, "id") = id }

// Redirect makes every step among steps that reads node read, in its place,
// what transform makes of it.
func Redirect(steps []*graph.MultiEdge, node *graph.Node, transform func(beam.PCollection) beam.PCollection) {
	var replacement *graph.Node
	for _, step := range steps {
		for i, in := range step.Input {
			if in.From != node {
				continue
			}
			if replacement == nil {
				replacement = through(in, transform).From
			}
			step.Input[i] = &graph.Inbound{Kind: in.Kind, From: replacement, Type: in.Type}
		}
	}
}

// GraphOf returns the graph of the pipeline that s belongs to.
func GraphOf(s beam.Scope) *graph.Graph { return *Field[*graph.Graph](&s, "real") }

// Field returns a private field of the struct that owner points to.
func Field[F any](owner any, name string) *F {
	f := reflect.ValueOf(owner).Elem().FieldByName(name)
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Interface().(*F)
}
