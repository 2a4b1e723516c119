package ackplan

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/beam/passage"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// A wiring works out which steps to add to a pipeline. The graph
// describes the user's steps, so none is added until all are known.
type wiring struct {
	inMemory
	scope beam.Scope
	// recorded are the reads that have a place in the progress record, and
	// reached the steps that those reads reach.
	recorded []*read
	reached  stepSet
	joins    []int
	edits    []func()
}

func (g inMemory) wire(plan *Plan, reads []*read) error {
	if g.AcceptEarlyAcks {
		return nil
	}
	w := &wiring{inMemory: g, scope: g.pipeline.Root().Scope("beampubsub.Acks"), reached: stepSet{}}
	plan.Progress = w.number(reads)
	plan.Rows = w.describeSteps()
	// The order matters: of two steps that are put before the same input, the one
	// that is added later runs later.
	for _, add := range []func(*graph.MultiEdge){w.followOutputs, w.followGrouping, w.precede} {
		for _, step := range g.steps {
			add(step)
		}
	}
	awaited := map[*read][]*graph.MultiEdge{}
	for _, r := range reads {
		if r.plan.Rule == acks.WatermarkRule {
			awaited[r] = g.awaited(r)
		}
	}
	for _, edit := range w.edits {
		edit()
	}
	watchers := map[*graph.MultiEdge]beam.PCollection{}
	for _, r := range reads {
		g.addMetronome(w.scope, r)
		var written []beam.PCollection
		for _, step := range awaited[r] {
			if !watchers[step].IsValid() {
				watchers[step] = w.watch(step, r.step.Output[1].To)
			}
			written = append(written, watchers[step])
		}
		if r.plan.Rule == acks.WatermarkRule {
			r.source.AckBehind(w.scope, graphedit.Collection(r.step.Output[1].To), written)
		}
	}
	return nil
}

// number gives each recorded read its place in the progress record, and returns
// the plan that a stored record must match.
func (w *wiring) number(reads []*read) progress.Plan {
	digest := sha256.New()
	for _, r := range reads {
		if !r.plan.Recorded() {
			continue
		}
		r.plan.Number, w.recorded = len(w.recorded), append(w.recorded, r)
		join := slices.IndexFunc(w.recorded, func(other *read) bool { return other.plan.Join == r.plan.Join })
		w.joins = append(w.joins, join)
		maps.Copy(w.reached, r.reached)
		fmt.Fprintf(digest, "%s %d %q\n", r.Identity, join, r.plan.Timing.identity())
	}
	return progress.Plan{Digest: hex.EncodeToString(digest.Sum(nil)[:16]), Joins: w.joins}
}

// describe says which reads and which grouping lead to a step. It takes any
// step, even one that [rows.Steps] leaves out.
func (w *wiring) describe(step *graph.MultiEdge) (d rows.Step) {
	for _, r := range w.recorded {
		if wait, _ := r.plan.Timing.Wait(); r.reached[step] {
			d.Reads, d.Join, d.Keeps = append(d.Reads, r.plan.Number), w.joins[r.plan.Number], max(d.Keeps, mtime.FromDuration(wait))
		}
	}
	for _, grouping := range w.all(w.before(step), groups) {
		if grouping != step && w.isNamed(grouping) {
			d.Grouped, d.Frame = true, w.rowFrame(grouping)
			behind := w.from(grouping)
			d.Sealed = w.first(w.before(step), func(s *graph.MultiEdge) bool { return s != step && behind[s] && emitsAtFinish(s) }) != nil
		}
	}
	return d
}

// rowFrame returns the frame with which a grouping's rows are cut back. If no
// read reaches the grouping, no window was stretched, so the frame has no size.
func (w *wiring) rowFrame(grouping *graph.MultiEdge) rows.Frame {
	frame := w.frameOf(grouping)
	if !w.reached[grouping] {
		frame.Size, frame.Grain = 0, 0
	}
	return frame
}

// isNamed reports whether a grouping's rows get a part and a version. They do
// not if no read reaches it and it groups an endless stream that is not ours.
func (w *wiring) isNamed(grouping *graph.MultiEdge) bool {
	return w.reached[grouping] || w.first(w.before(grouping), isEndless) == nil
}

func (w *wiring) describeSteps() rows.Steps {
	steps, namesakes := rows.Steps{}, map[string]int{}
	for _, step := range w.steps {
		if d := w.describe(step); d.Grouped || isStateful(step) {
			if isStateful(step) {
				namesakes[label(step)]++
				d.Name = fmt.Sprint(label(step), " ", namesakes[label(step)])
				d.NotesLateTimers = w.Exact && w.reached[step] && hasTimers(step)
			}
			steps[transformID(step)] = d
		}
	}
	return steps
}

func (w *wiring) through(f passage.Func) func(beam.PCollection) beam.PCollection {
	return func(col beam.PCollection) beam.PCollection { return passage.Through(w.scope, col, f) }
}

func (w *wiring) insert(step *graph.MultiEdge, input int, f passage.Func) {
	w.edits = append(w.edits, func() { graphedit.InsertBefore(step, input, w.through(f)) })
}

func (w *wiring) timingFrom(steps ...*graph.MultiEdge) Timing {
	return w.timingOf(steps, w.reached, w.hopOf)
}

// watch returns an empty collection whose watermark is that of step, with the type of
// like. It uses none of the step's own outputs if it can help it: some steps have
// none, and a sink changes what it does with failures when they are read.
func (w *wiring) watch(step *graph.MultiEdge, like *graph.Node) beam.PCollection {
	transform := func(s beam.Scope, col beam.PCollection) beam.PCollection {
		return graphedit.Retype(passage.Through(s, col, watcher{}), like)
	}
	if step.DoFn == nil || step.DoFn.IsSplittable() {
		return transform(w.scope, graphedit.Collection(step.Output[0].To))
	}
	return graphedit.Beside(w.scope, step, transform)
}
