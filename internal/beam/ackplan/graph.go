package ackplan

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"

	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/client/wait"
	"github.com/beampubsub/beampubsub/internal/statedir"
)

// Source is the DoFn of a read. Its outputs are the messages and its probes.
type Source interface {
	Describe() Read
	// WithPlan returns a copy of the DoFn that follows plan.
	WithPlan(plan ReadPlan) Source
	// AckBehind adds the steps that tell the read when the watermark of every
	// collection in written has passed one of its probes. Those collections have
	// the type of probes.
	AckBehind(s beam.Scope, probes beam.PCollection, written []beam.PCollection)
	// WithoutRedeliveries adds the steps that emit each message only once. One of
	// them is a [Deduplicator].
	WithoutRedeliveries(s beam.Scope, messages beam.PCollection) beam.PCollection
	Subscriptions() []statedir.Subscription
	// Resuming returns a copy of the DoFn for [Plan.Resume].
	Resuming(earlier map[string]string) Source
	// Finish deletes the subscriptions that were made for the job, which has stopped cleanly, but for those in kept.
	Finish(ctx context.Context, kept []string) error
}

// Read describes a Source.
type Read struct {
	Key, Name                string
	MaxLease, WatermarkDelay time.Duration
	// Identity spells out the read's options that decide which messages come, and
	// with which timestamps.
	Identity string
	// EndsByItself is set by StopAfter and StopWhenIdle.
	EndsByItself bool
	// OfTopic says that a subscription of the read may be deleted when the job stops.
	OfTopic bool
}

// A WindowKeeper is a DoFn whose output names each message's own window. Its
// results are right even if the read gives a late message a later timestamp.
type WindowKeeper interface{ KeepsOwnWindows() }

// Graph is a built pipeline.
type Graph struct {
	pipeline *beam.Pipeline
	steps    []*graph.MultiEdge
	// consumers has the steps that take each collection as a main input.
	consumers map[*graph.Node][]*graph.MultiEdge
	producers map[*graph.Node]*graph.MultiEdge
}

func graphOf(p *beam.Pipeline) (*Graph, error) {
	steps, _, err := p.Build()
	if err != nil {
		return nil, err
	}
	g := &Graph{pipeline: p, steps: steps, consumers: map[*graph.Node][]*graph.MultiEdge{}, producers: map[*graph.Node]*graph.MultiEdge{}}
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

// HasRead reports whether p has a [Source]. It is false if Beam cannot build p.
func HasRead(p *beam.Pipeline) bool {
	steps, _, _ := p.Build()
	return slices.ContainsFunc(steps, isRead)
}

// The kinds of step that the connector's own DoFns declare.
var isRead, isDeduplicator, keepsOwnWindows = is[Source], is[Deduplicator], is[WindowKeeper]

func is[T any](step *graph.MultiEdge) bool {
	_, ok := doFn[T](step)
	return ok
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
	return g.until(func(*graph.MultiEdge) bool { return false }, collections...)
}

// until is like [Graph.after], but does not enter or go past a step for which
// blocks is true.
func (g *Graph) until(blocks func(*graph.MultiEdge) bool, collections ...*graph.Node) stepSet {
	reached := stepSet{}
	for ; len(collections) > 0; collections = collections[1:] {
		for _, step := range g.consumers[collections[0]] {
			if !reached[step] && !blocks(step) {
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

// next returns the steps that take step's outputs.
func (g *Graph) next(step *graph.MultiEdge) (steps []*graph.MultiEdge) {
	for _, out := range step.Output {
		steps = append(steps, g.consumers[out.To]...)
	}
	return steps
}

// from returns step and all that follows it.
func (g *Graph) from(step *graph.MultiEdge) stepSet {
	steps := g.after(outputs(step)...)
	steps[step] = true
	return steps
}

// all returns, in order, the steps of the set that match.
func (g *Graph) all(set stepSet, matches func(*graph.MultiEdge) bool) (steps []*graph.MultiEdge) {
	for _, step := range g.steps {
		if set[step] && matches(step) {
			steps = append(steps, step)
		}
	}
	return steps
}

func (g *Graph) leadsToWrite(step *graph.MultiEdge) bool {
	return g.first(g.from(step), mayWrite) != nil
}

// laterWrites returns the writes that run in a later bundle than the one that makes col.
func (g *Graph) laterWrites(col *graph.Node, r runner.Traits) []*graph.MultiEdge {
	later := stepSet{}
	for step := range g.after(col) {
		if !later[step] && breaksFusion(step, r) {
			maps.Copy(later, g.from(step))
		}
	}
	return g.all(later, mayWrite)
}

// Client is the DoFn of a read or a write.
type Client interface {
	// Resources returns the topics and subscriptions that it cannot start without.
	Resources() []wait.Resource
}

// Resources returns the topics and subscriptions that the graph's reads and
// writes need.
func (g *Graph) Resources() (resources []wait.Resource) {
	for _, step := range g.steps {
		if client, ok := doFn[Client](step); ok {
			resources = append(resources, client.Resources()...)
		}
	}
	return resources
}

// A Deduplicator is the DoFn that keeps the IDs of a read's messages in Beam's state.
type Deduplicator interface{ RemovesRedeliveries() }

// RemovesRedeliveries reports whether the graph has a [Deduplicator].
func (g *Graph) RemovesRedeliveries() bool {
	return slices.ContainsFunc(g.steps, isDeduplicator)
}
