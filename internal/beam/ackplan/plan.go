// Package ackplan reads a pipeline's graph, chooses the rule by which each
// read's messages are acked, and adds the steps that the rule needs. It refuses
// a graph for which no rule is safe, or whose results the runner would get
// wrong.
package ackplan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// Settings are the runner and the user's options.
type Settings struct {
	Runner runner.Traits
	// KeepFor is how long a step with state, or one that sets timestamps, may keep an element.
	KeepFor time.Duration
	// FireWindows and HandBackWindows are the user's choice of what a stop does
	// with open windows. With neither, a stop on Prism fires them if
	// FiresByDefault is set or a read is of a topic, and otherwise hands them
	// back.
	FireWindows, HandBackWindows, FiresByDefault bool
	// Exact asks on Flink for the steps that make results exact, where a read reaches a grouping or state.
	Exact bool
	// AcceptEarlyAcks runs the graph as it is, and refuses nothing.
	AcceptEarlyAcks bool
}

// ReadPlan is what one read must do.
type ReadPlan struct {
	Rule   acks.Rule
	Timing Timing
	// Join is the same for all reads whose watermarks meet in some step.
	Join string
	// WaitsFor has the keys of the reads whose watermarks this one's must not pass.
	WaitsFor []string `json:",omitempty"`
	// Timeless says that no step waits for the watermark or drops late elements.
	// The read then uses the watermark only to learn when the writes have caught up.
	Timeless bool
	// HandsBack says that a stop leaves open windows unfired, and nacks their messages.
	HandsBack bool
	// KeepsOwnWindows says that the read feeds a [WindowKeeper], so a message
	// that gets a later timestamp still counts in its own window.
	KeepsOwnWindows bool
	// Number is the read's place in the progress record, if it is [ReadPlan.Recorded].
	Number int `json:",omitempty"`
	// Outlasts says that a write in the read's own bundle can be unfinished when all rows are written.
	Outlasts bool `json:",omitempty"`
	// Steps has the ParDos of the read's own bundle, by their transform IDs.
	Steps map[string]acks.Step `json:",omitempty"`
	// Exact says that the read stamps its messages, that redeliveries are
	// removed, and that its watermark waits for checkpoints.
	Exact bool `json:",omitempty"`
	// Lingers says that groups wait for checkpoints, so a read that is over must
	// keep its watermark moving until the job is drained.
	Lingers bool
}

// Recorded reports whether acks wait for the watermark to pass each message's own time.
// Such a read stamps its messages, and notes them in the progress record.
func (p *ReadPlan) Recorded() bool { return p.Rule == acks.WatermarkRule && !p.Timeless }

// Plan is a pipeline that is ready to submit.
type Plan struct {
	// Graph has the user's own steps.
	*Graph
	// Pipeline is a copy of the user's, with the steps that the rules need.
	Pipeline *beam.Pipeline
	// Sources are its reads.
	Sources []Source
	// Progress describes the reads that are recorded, and Rows the steps that rows reach.
	Progress progress.Plan
	Rows     rows.Steps
	// HoldsAcked says that the runner's checkpoints may hold results of acked messages.
	HoldsAcked bool
	// Exact says that some read's plan is [ReadPlan.Exact].
	Exact bool
	// Bounded says that the pipeline has neither a read nor any other endless
	// stream.
	Bounded bool
	// AssertsAtEnd says that passert judges what was read once the reads have ended.
	AssertsAtEnd bool
	// NeedsHalt says that the job will not end by itself once its reads have stopped.
	NeedsHalt bool
}

// read is a Source in its graph.
type read struct {
	Read
	source   Source
	step     *graph.MultiEdge
	messages *graph.Node
	// reached are the steps on the way from the messages to a write or an assertion.
	reached stepSet
	plan    ReadPlan
}

// Make plans p for a runner, and leaves p as it is. Its error is a [*Refusal]
// unless Beam cannot build p.
func Make(p *beam.Pipeline, settings Settings) (*Plan, error) {
	g, err := graphOf(graphedit.Copy(p))
	if err != nil {
		return nil, err
	}
	plan := &Plan{Graph: g, Pipeline: g.pipeline}
	reads, planner := g.reads(), plannerFor(g, settings)
	for _, r := range reads {
		r.plan.Rule = acks.BundleRule
		r.plan.KeepsOwnWindows = len(g.consumers[r.messages]) == 1 && g.first(r.reached, keepsOwnWindows) != nil
		planner.choose(r, reads)
		r.plan.Steps = g.fusedSteps(r)
		plan.Sources = append(plan.Sources, r.source)
		plan.HoldsAcked = plan.HoldsAcked || r.plan.Rule == acks.CheckpointRule
		plan.AssertsAtEnd = plan.AssertsAtEnd || g.assertionAtEnd(r) != nil
	}
	plan.Bounded = !slices.ContainsFunc(g.steps, isEndless)
	plan.NeedsHalt = slices.ContainsFunc(g.steps, isForeignStream)
	for _, r := range reads {
		err := cmp.Or(g.checkFiles(r), g.checkKeptBytes(r), planner.check(r, reads))
		switch {
		case settings.AcceptEarlyAcks:
			if err != nil {
				logs.Warn("pipelines.AcceptEarlyAcks runs a pipeline that can lose messages or give wrong results", "subscription", r.Name, "because", err.Error())
			} else if r.plan.Rule == acks.WatermarkRule {
				logs.Warn("this pipeline no longer needs pipelines.AcceptEarlyAcks: without it, a crash loses nothing", "subscription", r.Name)
			}
			planner.acceptEarlyAcks(r)
		case err != nil:
			return nil, &Refusal{r.Name, err}
		default:
			logs.Debug(g.explain(r, settings), "subscription", r.Name, "rule", string(r.plan.Rule))
			// A timer of processing time keeps a job alive too.
			plan.NeedsHalt = plan.NeedsHalt || r.plan.HandsBack || r.plan.Timing.Has(StateHop)
		}
	}
	return plan, cmp.Or(planner.wire(plan, reads), givePlans(reads))
}

// givePlans replaces the DoFn of each read with one that has its plan.
func givePlans(reads []*read) (err error) {
	for _, r := range reads {
		if r.step.DoFn, err = graph.NewDoFn(r.source.WithPlan(r.plan), graph.NumMainInputs(graph.MainSingle)); err != nil {
			return err
		}
	}
	return nil
}

func (g *Graph) reads() (reads []*read) {
	for _, step := range g.steps {
		if source, ok := doFn[Source](step); ok {
			r := &read{Read: source.Describe(), source: source, step: step, messages: step.Output[0].To}
			r.reached = g.after(r.messages)
			maps.DeleteFunc(r.reached, func(step *graph.MultiEdge, _ bool) bool { return !g.leadsToWrite(step) && !g.leadsToAssertion(step) })
			reads = append(reads, r)
		}
	}
	return reads
}

func isForeignStream(step *graph.MultiEdge) bool { return !isRead(step) && isEndless(step) }

// needsEventTime reports whether a step that r reaches depends on r's
// watermark, or merges r with an endless stream that is not ours.
func (g *Graph) needsEventTime(r *read) bool {
	return g.first(r.reached, func(step *graph.MultiEdge) bool {
		return groups(step) || isStateful(step) || hasWindowedSideInput(step) ||
			step.Op == graph.Flatten && g.first(g.before(step), isForeignStream) != nil
	}) != nil
}

// timingOf collects the routes that begin at steps and stay within reached.
func (g *Graph) timingOf(steps []*graph.MultiEdge, reached stepSet, hopOf func(*graph.MultiEdge) (Hop, bool)) Timing {
	known := map[*graph.MultiEdge]Timing{}
	var from func([]*graph.MultiEdge) Timing
	from = func(steps []*graph.MultiEdge) (timing Timing) {
		for _, step := range steps {
			if _, ok := known[step]; !ok && reached[step] {
				rest := from(g.next(step))
				if hop, matters := hopOf(step); matters {
					rest = rest.after(hop)
				}
				known[step] = rest
			}
			timing = timing.with(known[step]...)
		}
		return timing
	}
	return from(steps)
}

// restamps reports whether the step sets timestamps that a later bundle will see.
func (g *Graph) restamps(step *graph.MultiEdge) bool {
	return setsTimestamps(step) && g.hasLaterSteps(step)
}

// hasLaterSteps reports whether a step's output crosses a shuffle on its way to a write.
func (g *Graph) hasLaterSteps(step *graph.MultiEdge) bool {
	return slices.ContainsFunc(outputs(step), func(out *graph.Node) bool { return len(g.laterWrites(out, runner.Prism)) > 0 })
}

// awaited returns the writes whose watermarks r's acks wait for: the last ones
// outside r's own bundle. Their watermarks wait for those of the writes before
// them.
func (g *Graph) awaited(r *read) []*graph.MultiEdge {
	return slices.DeleteFunc(g.laterWrites(r.messages, runner.Prism), func(step *graph.MultiEdge) bool {
		return g.first(g.after(outputs(step)...), mayWrite) != nil
	})
}

func (g *Graph) explain(r *read, settings Settings) string {
	switch r.plan.Rule {
	case acks.BundleRule:
		return "a message is acked once its bundle has ended and its writes have, since every write is in that bundle"
	case acks.CheckpointRule:
		return "a message is acked once a checkpoint holds what was made from it"
	}
	writes := []string{"its own bundle"}
	for _, step := range g.awaited(r) {
		writes = append(writes, label(step))
	}
	text := "a message is acked once it has passed through " + strings.Join(writes, " and ")
	if r.plan.Timeless {
		return text
	}
	wait, lateness := r.plan.Timing.Wait()
	atStop := "fires open windows"
	if r.plan.HandsBack {
		atStop = "hands open windows back"
	}
	return fmt.Sprintf("%s, when the watermark is at most %v past its time (%v of that is allowed lateness, and %v is allowed to each step with state or new timestamps); a stop %s",
		text, wait, lateness, settings.KeepFor, atStop)
}

// ForeignStreams returns the transform IDs of the endless steps that are not
// reads and that no message reaches, such as a periodic.Impulse.
func (g *Graph) ForeignStreams() (ids []string) {
	reached := stepSet{}
	for _, r := range g.reads() {
		maps.Copy(reached, g.after(r.messages))
	}
	for _, step := range g.steps {
		if isForeignStream(step) && !reached[step] {
			ids = append(ids, transformID(step))
		}
	}
	return ids
}
