// Package ackplan reads a pipeline's graph, to find out whether it can ack a
// message before a write that depends on it.
package ackplan

import (
	"context"
	"reflect"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
)

// Source is the DoFn of a read. Its first output is the messages.
type Source interface {
	Describe() Read
	// Finish deletes what was made for the job, which has stopped cleanly.
	Finish(context.Context) error
}

// Read describes a Source.
type Read struct {
	Key, Name    string
	WithReceipts bool
	// Windows are those given to AckAfter, and nil if it was not called.
	Windows *window.Fn
}

// Acker is the last DoFn of an AckAfter.
type Acker interface {
	// AcksFor returns the Key of its Read.
	AcksFor() string
}

// Graph is a built pipeline.
type Graph struct {
	steps []*graph.MultiEdge
	// consumers leaves out side inputs.
	consumers map[*graph.Node][]*graph.MultiEdge
	producers map[*graph.Node]*graph.MultiEdge
}

// Of builds p.
func Of(p *beam.Pipeline) (*Graph, error) {
	steps, _, err := p.Build()
	if err != nil {
		return nil, err
	}
	g := &Graph{steps: steps, consumers: map[*graph.Node][]*graph.MultiEdge{}, producers: map[*graph.Node]*graph.MultiEdge{}}
	for _, step := range steps {
		for _, in := range step.Input {
			if in.Kind == graph.Main {
				g.consumers[in.From] = append(g.consumers[in.From], step)
			}
		}
		for _, out := range step.Output {
			g.producers[out.To] = step
		}
	}
	return g, nil
}

// Sources returns the pipeline's reads.
func (g *Graph) Sources() []Source {
	var sources []Source
	for _, step := range g.steps {
		if source, ok := doFn[Source](step); ok {
			sources = append(sources, source)
		}
	}
	return sources
}

func doFn[T any](step *graph.MultiEdge) (fn T, ok bool) {
	if step.DoFn != nil {
		fn, ok = step.DoFn.Recv.(T)
	}
	return fn, ok
}

type stepSet map[*graph.MultiEdge]bool

// after returns the steps that elements of the collections can reach.
func (g *Graph) after(collections ...*graph.Node) stepSet {
	reached := stepSet{}
	for ; len(collections) > 0; collections = collections[1:] {
		for _, step := range g.consumers[collections[0]] {
			if !reached[step] {
				reached[step] = true
				collections = append(collections, outputs(step)...)
			}
		}
	}
	return reached
}

// before returns the steps whose watermarks hold back that of last.
func (g *Graph) before(last *graph.MultiEdge) stepSet {
	reached := stepSet{last: true}
	for queue := []*graph.MultiEdge{last}; len(queue) > 0; queue = queue[1:] {
		for _, in := range queue[0].Input {
			if step := g.producers[in.From]; in.Kind == graph.Main && !reached[step] {
				reached[step] = true
				queue = append(queue, step)
			}
		}
	}
	return reached
}

// first returns the earliest step of the set that matches, or nil.
func (g *Graph) first(set stepSet, matches func(*graph.MultiEdge) bool) *graph.MultiEdge {
	for _, step := range g.steps {
		if set[step] && matches(step) {
			return step
		}
	}
	return nil
}

func outputs(step *graph.MultiEdge) (collections []*graph.Node) {
	for _, out := range step.Output {
		collections = append(collections, out.To)
	}
	return collections
}

var connectorPath = strings.TrimSuffix(reflect.TypeFor[Read]().PkgPath(), "internal/shape") + "connector/"

// ours returns the name of one of the connector's own DoFns, as in "sink.writeFn".
func ours(step *graph.MultiEdge) (name string, ok bool) {
	if step.DoFn == nil {
		return "", false
	}
	name, ok = strings.CutPrefix(step.DoFn.Name(), connectorPath)
	return name, ok && !strings.Contains(name, "_test.")
}

// mayWrite is true of any code but ours, since a graph does not show what it does.
func mayWrite(step *graph.MultiEdge) bool {
	if name, ok := ours(step); ok {
		return strings.HasPrefix(name, "sink.write")
	}
	return step.Op == graph.ParDo || step.Op == graph.External
}

// breaksFusion reports whether the step runs in a later bundle than its input was made in.
func breaksFusion(step *graph.MultiEdge) bool {
	if step.Op == graph.ParDo {
		return step.DoFn.IsSplittable() || isStateful(step)
	}
	return step.Op != graph.WindowInto
}

func isStateful(step *graph.MultiEdge) bool {
	if step.DoFn == nil {
		return false
	}
	_, hasTimers := step.DoFn.ProcessElementFn().TimerProvider()
	return hasTimers || len(step.DoFn.PipelineState()) > 0
}

// label names a step for a person.
func label(step *graph.MultiEdge) string {
	scope := strings.TrimPrefix(step.Scope().String(), "root/")
	if _, ok := ours(step); ok {
		return scope
	}
	name := step.Name()
	if step.Op == graph.CoGBK {
		name = "GroupByKey"
	}
	name = name[strings.LastIndexByte(name, '/')+1:]
	if scope == "root" || scope == "CoGroupByKey" || scope == name {
		return name
	}
	return name + " in " + scope
}
