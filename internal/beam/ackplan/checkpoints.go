package ackplan

import (
	"maps"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// inCheckpoints plans for Flink.
//
// Flink knows a stage's state by the number of its input. So the steps that are added
// here, and their order, must not change, or no checkpoint would fit.
type inCheckpoints inMemory

func (g inCheckpoints) choose(r *read, _ []*read) {
	r.plan.Exact = g.Exact && g.first(r.reached, makesRows) != nil
	r.plan.Timing = g.timingOf(g.consumers[r.messages], r.reached, g.hopOf)
	r.plan.Lingers = !g.Exact && g.RemovesRedeliveries()
	if len(g.laterWrites(r.messages, g.Runner)) > 0 {
		r.plan.Rule = acks.CheckpointRule
	}
}

func (g inCheckpoints) hopOf(step *graph.MultiEdge) (hop Hop, matters bool) {
	switch {
	case isDeduplicator(step): // A deduplicator has state, but keeps no message back.
		return Hop{}, false
	case !g.Exact && (g.restamps(step) || isStateful(step)):
		return Hop{Kind: OpaqueHop}, true
	case !g.Exact:
		return commonHop(step)
	case groups(step):
		frame := inMemory(g).frameOf(step)
		return Hop{Kind: GroupHop, Wait: frame.Wait, Frame: frame}, true
	case step.Op == graph.WindowInto && step.WindowFn.Kind == window.Sessions:
		return Hop{Kind: WindowHop, Period: 1, Size: 1}, true // For sessions, a message is late once the watermark passes its own time.
	case isStateful(step) && inGlobalWindow(step):
		return Hop{Kind: StateHop}, true
	case isStateful(step) || isPlain(step): // Flink drops an element of a closed window before it reaches a step with state.
		return Hop{Kind: OpaqueHop}, true
	default:
		return commonHop(step)
	}
}

// acceptEarlyAcks changes nothing: on Flink a checkpoint holds the output of
// any graph, so no ack is early.
func (inCheckpoints) acceptEarlyAcks(*read) {}

func (g inCheckpoints) wire(plan *Plan, reads []*read) error {
	root := g.pipeline.Root()
	if plan.Exact = slices.ContainsFunc(reads, func(r *read) bool { return r.plan.Exact }); !plan.Exact {
		g.mendFlattens()
		worker.DrainWithFlink(root)
		return nil
	}
	w := &wiring{inMemory: inMemory(g), scope: root.Scope("beampubsub.Exact"), reached: stepSet{}}
	for _, r := range reads {
		maps.Copy(w.reached, r.reached)
	}
	plan.Rows = w.describeSteps()
	for _, add := range []func(*graph.MultiEdge){w.followTimers, w.followGrouping, w.precedeOnFlink} {
		for _, step := range g.steps {
			add(step)
		}
	}
	for _, r := range reads {
		w.removeRedeliveries(r)
		for id, step := range r.plan.Steps {
			if step.Retriable && step.Traced {
				plan.Rows[id] = rows.Step{Retriable: true}
			}
		}
	}
	// This unused step shifts the numbers of the steps after it, so that no
	// checkpoint fits both an exact graph and one that is not.
	beam.Impulse(w.scope)
	worker.DrainWithFlink(root)
	for _, edit := range w.edits {
		edit()
	}
	wired, err := graphOf(g.pipeline)
	if err == nil {
		wired.mendFlattens()
	}
	return err
}

// removeRedeliveries puts a [Deduplicator] before those branches of r that lead
// to a grouping or state and have none yet. The other branches stay in the
// read's own bundle.
func (w *wiring) removeRedeliveries(r *read) {
	branches := slices.DeleteFunc(slices.Clone(w.consumers[r.messages]), func(step *graph.MultiEdge) bool {
		return !r.reached[step] || w.first(w.from(step), makesRows) == nil || w.first(w.from(step), isDeduplicator) != nil
	})
	graphedit.Redirect(branches, r.messages, func(messages beam.PCollection) beam.PCollection {
		return r.source.WithoutRedeliveries(w.scope, messages)
	})
}

// followTimers stamps the output of a step's timers.
func (w *wiring) followTimers(step *graph.MultiEdge) {
	if !w.reached[step] || !hasTimers(step) {
		return
	}
	for _, out := range outputs(step) {
		w.edits = append(w.edits, func() { graphedit.Redirect(w.steps, out, w.through(afterTimers{})) })
	}
}

// firstOwnInput is the first number for the renumbered inputs of steps with
// state. It is above the number of any collection that Beam makes.
const firstOwnInput = 1_000_000

func (w *wiring) precedeOnFlink(step *graph.MultiEdge) {
	for i, in := range step.Input {
		if g := w.gateBetween(in.From, step); g != nil {
			w.insert(step, i, g)
		}
		if w.reached[step] && groups(step) && (!inGlobalWindow(step) || w.frameOf(step).Grain > 0) {
			w.stretchBefore(step, i)
		}
	}
	if step.Op != graph.ParDo || !keepsState(step) {
		return
	}
	// The number of an added input depends on how many steps were added before
	// it, and so on the code of DoFns, which may change between two runs. Flink
	// finds the step's state by that number, so derive it from the step's ID.
	w.edits = append(w.edits, func() {
		if input := step.Input[0].From; input.ID() > len(w.producers) && input.ID() < firstOwnInput {
			graphedit.Renumber(input, firstOwnInput+step.ID())
		}
	})
}
