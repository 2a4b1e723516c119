package ackplan

import (
	"maps"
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
	// acceptEarlyAcks changes the plan of r for [Settings.AcceptEarlyAcks].
	acceptEarlyAcks(r *read)
	// wire adds the steps that the runner and the plans need.
	wire(plan *Plan, reads []*read) error
}

// inMemory plans for Prism.
type inMemory struct {
	*Graph
	Settings
}

func plannerFor(g *Graph, settings Settings) planner {
	if settings.Runner.CommitsToMemory {
		return inMemory{g, settings}
	}
	return inCheckpoints{g, settings}
}

func (g inMemory) choose(r *read, all []*read) {
	r.plan.Timing = g.timingOf(g.consumers[r.messages], r.reached, g.hopOf)
	if len(g.laterWrites(r.messages, g.Runner)) == 0 {
		return
	}
	joined := joinedWith(r, all)
	r.plan.Rule = acks.WatermarkRule
	r.plan.Join = slices.MinFunc(joined, func(a, b *read) int { return strings.Compare(a.Key, b.Key) }).Key
	r.plan.WaitsFor = g.waitsFor(r, joined)
	r.plan.Timeless = !slices.ContainsFunc(joined, g.needsEventTime)
	firesByDefault := g.FiresByDefault || slices.ContainsFunc(joined, func(other *read) bool { return other.OfTopic })
	r.plan.HandsBack = !r.plan.Timeless && (g.HandBackWindows || !g.FireWindows && !firesByDefault)
	r.plan.Outlasts = g.first(g.fused(r), func(step *graph.MultiEdge) bool {
		return outlastsBundle(step) || makesCalls(step) && !g.leadsToShuffle(r, step)
	}) != nil
}

func (inMemory) acceptEarlyAcks(r *read) { r.plan = ReadPlan{Rule: acks.BundleRule} }

// commonHop returns the hop of a step that means the same on every runner.
// matters is false if the step does not affect event time.
func commonHop(step *graph.MultiEdge) (hop Hop, matters bool) {
	switch {
	case step.Op == graph.WindowInto:
		return windowHop(step.WindowFn), true
	case groups(step):
		return Hop{Kind: GroupHop, Wait: mtime.Time(windowing(step).AllowedLateness)}, true
	default:
		return Hop{}, false
	}
}

func (g inMemory) hopOf(step *graph.MultiEdge) (hop Hop, matters bool) {
	switch keep := mtime.FromDuration(g.KeepFor); {
	case groupsInWindows(step):
		frame := g.frameOf(step)
		return Hop{Kind: GroupHop, Wait: frame.Wait, Frame: frame}, true
	case step.Op == graph.WindowInto || groups(step):
		return commonHop(step)
	case isBatcher(step):
		return batchHop(step, keep), true
	case isStateful(step):
		return Hop{Kind: StateHop, Wait: keep, ByClock: hasClockTimers(step)}, true
	case isPlain(step):
		return Hop{Kind: PlainHop, Wait: g.keepIf(g.restamps(step))}, true
	case g.restamps(step):
		return Hop{Kind: RestampHop, Wait: keep}, true
	default:
		return Hop{Kind: ShuffleHop}, step.Op != graph.Combine && shuffles(step)
	}
}

func (g inMemory) keepIf(keeps bool) mtime.Time {
	if keeps {
		return mtime.FromDuration(g.KeepFor)
	}
	return 0
}

// joinedWith returns r and the reads that share a step with it, directly or
// through others. Their watermarks meet, so they must be used in the same way.
func joinedWith(r *read, all []*read) []*read {
	joined := []*read{r}
	for i := 0; i < len(joined); i++ {
		for _, other := range all {
			shares := func(step *graph.MultiEdge) bool { return other.reached[step] }
			if !slices.Contains(joined, other) && slices.ContainsFunc(slices.Collect(maps.Keys(joined[i].reached)), shares) {
				joined = append(joined, other)
			}
		}
	}
	return joined
}

// waitsFor returns the keys of the other reads that reach every write of r's rows.
//
// An ack waits for a write's watermark, which is that of its slowest read. If r
// ran ahead of that read, a stop would find rows that are written and cannot be
// acked, and the next run would write them again.
func (g *Graph) waitsFor(r *read, joined []*read) (keys []string) {
	makesItsRows := func(step *graph.MultiEdge) bool { return r.reached[step] && makesRows(step) }
	writes := slices.DeleteFunc(g.awaited(r), func(write *graph.MultiEdge) bool { return g.first(g.before(write), makesItsRows) == nil })
	for _, other := range joined {
		misses := func(write *graph.MultiEdge) bool { return !other.reached[write] }
		if other != r && len(writes) > 0 && !slices.ContainsFunc(writes, misses) {
			keys = append(keys, other.Key)
		}
	}
	return keys
}
