package ackplan

import (
	"slices"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// A planner is the part of planning that depends on where the runner keeps what bundles output.
type planner interface {
	// choose fills in the plan of r, one of all the reads.
	choose(r *read, all []*read)
	// check returns the first reason to refuse r.
	check(r *read, all []*read) error
	// wire adds the steps that the runner and the plans need.
	wire(reads []*read)
}

type (
	// inMemory plans for Prism.
	inMemory struct {
		*Graph
		Settings
	}
	// inCheckpoints plans for Flink.
	inCheckpoints inMemory
)

func plannerFor(g *Graph, settings Settings) planner {
	if settings.Runner.CommitsToMemory {
		return inMemory{g, settings}
	}
	return inCheckpoints{g, settings}
}

func (g inMemory) choose(r *read, all []*read) {
	r.plan.Timing = g.timingOf(r.messages, r.reached, g.hopOf)
	if len(g.laterWrites(r.messages, g.Runner)) == 0 {
		return
	}
	joined := joinedWith(r, all)
	r.plan.Rule = acks.WatermarkRule
	r.plan.Join = slices.MinFunc(joined, func(a, b *read) int { return strings.Compare(a.Key, b.Key) }).Key
	r.plan.WaitsFor = g.waitsFor(r, joined)
	r.plan.Timeless = !slices.ContainsFunc(joined, g.needsEventTime)
	firesByDefault := slices.ContainsFunc(joined, func(other *read) bool { return other.OfTopic })
	r.plan.HandsBack = !r.plan.Timeless && (g.HandBackWindows || !g.FireWindows && !firesByDefault)
}

func (g inMemory) hopOf(step *graph.MultiEdge) (hop Hop, matters bool) {
	keep := mtime.FromDuration(g.KeepFor)
	switch {
	case isBatcher(step):
		return batchHop(step, keep), true
	case isStateful(step):
		return Hop{Kind: StateHop, Wait: keep, ByClock: hasClockTimers(step)}, true
	default:
		return Hop{Kind: RestampHop, Wait: keep}, g.restamps(step)
	}
}

func (g inCheckpoints) choose(r *read, _ []*read) {
	r.plan.Timing = g.timingOf(r.messages, r.reached, func(step *graph.MultiEdge) (Hop, bool) {
		return Hop{Kind: OpaqueHop}, g.restamps(step) || isStateful(step)
	})
	r.plan.Lingers = g.RemovesRedeliveries()
	if len(g.laterWrites(r.messages, g.Runner)) > 0 {
		r.plan.Rule = acks.CheckpointRule
	}
}

// wire adds no step of the acks', so that a job can resume from its checkpoints.
func (g inCheckpoints) wire([]*read) { g.mendFlattens() }
