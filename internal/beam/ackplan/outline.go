package ackplan

import (
	"crypto/rand"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"

	"github.com/beampubsub/beampubsub/internal/beam/steps"
)

// A Caller is one of our DoFns that calls a function of the user's.
type Caller interface{ Function() string }

// Outline returns p as the status page shows it: the user's own steps, with each of
// our transforms and each Combine shown as a single step.
func Outline(p *beam.Pipeline) (*steps.Graph, error) {
	g, err := graphOf(p)
	if err != nil {
		return nil, err
	}
	edges, afterRead := g.steps, stepSet{}
	for _, r := range g.reads() {
		maps.Copy(afterRead, g.after(r.messages))
	}
	ourScopes := map[*graph.Scope]bool{}
	for _, edge := range edges {
		if _, own := ours(edge); own {
			ourScopes[edge.Scope()] = true
		}
	}
	outline, stepOfScope := &steps.Graph{ID: rand.Text()}, map[*graph.Scope]int{}
	for _, edge := range edges {
		whole := compositeOf(edge, ourScopes)
		i, begun := stepOfScope[whole]
		if !begun {
			i, outline.Steps = len(outline.Steps), append(outline.Steps, newStep(edge, whole, ourScopes[whole]))
		}
		if whole != nil {
			stepOfScope[whole] = i
		}
		outline.Steps[i].AfterRead = afterRead[edge]
		addTransform(&outline.Steps[i], edge)
	}
	uses := map[string]int{}
	for i, step := range outline.Steps {
		if uses[step.Name]++; uses[step.Name] > 1 {
			outline.Steps[i].Name = fmt.Sprintf("%s #%d", step.Name, uses[step.Name])
		}
	}
	return outline, nil
}

// compositeOf returns the scope that is shown in place of edge, or nil.
func compositeOf(edge *graph.MultiEdge, ourScopes map[*graph.Scope]bool) (outermost *graph.Scope) {
	for scope := edge.Scope(); scope != nil; scope = scope.Parent {
		if ourScopes[scope] || scope.Label == graph.CombinePerKeyScope {
			outermost = scope
		}
	}
	return outermost
}

func newStep(edge *graph.MultiEdge, whole *graph.Scope, isOurs bool) steps.Step {
	if whole != nil {
		return steps.Step{Name: pathOf(whole, ""), Scope: fmt.Sprint("s", whole.ID()), Ours: isOurs}
	}
	name := path.Base(typeArguments.ReplaceAllString(edge.Name(), ""))
	switch scope := edge.Scope(); {
	case groups(edge) && scope.Label == "CoGroupByKey":
		return steps.Step{Name: pathOf(scope, "")}
	case groups(edge):
		return steps.Step{Name: pathOf(scope, "GroupByKey")}
	default:
		return steps.Step{Name: pathOf(scope, name)}
	}
}

var typeArguments = regexp.MustCompile(`\[.*\]`)

// pathOf joins a name, which may be empty, to the scopes that it lies in.
func pathOf(scope *graph.Scope, name string) string {
	return strings.TrimPrefix(strings.TrimSuffix(scope.String()+"/"+name, "/"), "root/")
}

func addTransform(step *steps.Step, edge *graph.MultiEdge) {
	t := steps.Transform{ID: transformID(edge), Counts: steps.AsConsumed}
	switch edge.Op {
	case graph.ParDo:
		t.Counts, t.Code = steps.InAndOut, edge.Name()
	case graph.WindowInto:
		t.Counts = steps.InAndOut
	case graph.Combine:
		t.Counts, t.Code = steps.OutOnly, edge.Name()
	case graph.Flatten, graph.Reshuffle:
		t.Counts = steps.PassesOn
	}
	for _, in := range edge.Input {
		if id := fmt.Sprint("n", in.From.ID()); in.Kind == graph.Main {
			t.Inputs = append(t.Inputs, id)
		} else {
			t.Sides = append(t.Sides, id)
		}
	}
	for _, out := range outputs(edge) {
		t.Outputs = append(t.Outputs, fmt.Sprint("n", out.ID()))
	}
	step.Transforms = append(step.Transforms, t)

	if caller, ok := doFn[Caller](edge); ok {
		step.Name += "(" + caller.Function() + ")"
	}
	if client, ok := doFn[Client](edge); ok {
		for _, resource := range client.Resources() {
			if !slices.Contains(step.Resources, resource.Name) {
				step.Resources = append(step.Resources, resource.Name)
			}
		}
	}
}
