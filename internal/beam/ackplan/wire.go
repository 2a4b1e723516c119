package ackplan

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

func init() {
	register.Function3x3(toWindowEnd)
	register.Emitter1[[]byte]()
	register.Function2x0(watchValues)
	register.Function3x0(watchPairs)
	register.Function3x0(watchGroups1)
	register.Function4x0(watchGroups2)
	register.Function5x0(watchGroups3)
	register.Function6x0(watchGroups4)
	register.Function7x0(watchGroups5)
}

func (g inMemory) wire(reads []*read) {
	if g.AcceptEarlyAcks {
		return
	}
	s := g.pipeline.Root().Scope("beampubsub.Acks")
	// The steps are found before any is rewired.
	awaited, guards, groupings := map[*read][]*graph.MultiEdge{}, map[*graph.MultiEdge]*timeGuard{}, stepSet{}
	for _, r := range reads {
		if r.plan.Rule != acks.WatermarkRule {
			continue
		}
		awaited[r] = g.awaited(r)
		for step := range r.reached {
			if hop, matters := hopOf(step, g.hopOf); matters && hop.Kind == RestampHop && !r.plan.Timeless && guards[step] == nil {
				guards[step] = g.newTimeGuard(step, r)
			}
			groupings[step] = groupsInWindows(step)
		}
	}
	for _, step := range g.steps {
		if guard := guards[step]; guard != nil {
			guard.wrap(s, step, g.steps)
		}
	}
	for _, step := range g.steps {
		for i := 0; groupings[step] && i < len(step.Input); i++ {
			graphedit.InsertBefore(step, i, func(col beam.PCollection) beam.PCollection { return beam.ParDo(s, toWindowEnd, col) })
		}
	}
	for _, r := range reads {
		g.addMetronome(s, r)
	}
	watchers := map[*graph.MultiEdge]beam.PCollection{}
	for _, r := range reads {
		var written []beam.PCollection
		for _, step := range awaited[r] {
			if !watchers[step].IsValid() {
				watchers[step] = g.watch(s, step)
			}
			written = append(written, watchers[step])
		}
		if r.plan.Rule == acks.WatermarkRule {
			r.source.AckBehind(s, graphedit.Collection(r.step.Output[1].To), written)
		}
	}
}

// toWindowEnd stamps an element with the time that its grouping will give it
// anyway. Prism goes through all that a grouping holds whenever the watermark is
// ahead of its oldest element, which made an open window cost more the fuller it
// was. It also lets the watermark, and the acks of late messages, pass an open window.
func toWindowEnd(w beam.Window, key beam.X, value beam.Y) (beam.EventTime, beam.X, beam.Y) {
	return w.MaxTimestamp(), key, value
}

// watch returns a collection whose watermark is that of step. It uses none of the
// step's own outputs if it can help it: some steps have none, and a sink changes
// what it does with failures when they are read.
func (g *Graph) watch(s beam.Scope, step *graph.MultiEdge) beam.PCollection {
	if step.DoFn == nil || step.DoFn.IsSplittable() {
		return graphedit.Collection(step.Output[0].To)
	}
	var watcher any = watchValues
	if input := step.Input[0].From.Type(); typex.IsKV(input) {
		watcher = watchPairs
	} else if typex.IsCoGBK(input) {
		watcher = groupWatchers[len(input.Components())-2]
	}
	return graphedit.Beside(g.pipeline, s, step, watcher)
}

// The watchers take each kind of input, and output nothing.

var groupWatchers = []any{watchGroups1, watchGroups2, watchGroups3, watchGroups4, watchGroups5}

type (
	iterT = func(*beam.T) bool
	iterU = func(*beam.U) bool
	iterV = func(*beam.V) bool
	iterW = func(*beam.W) bool
	iterY = func(*beam.Y) bool
)

func watchValues(beam.T, func([]byte))                                     {}
func watchPairs(beam.X, beam.Y, func([]byte))                              {}
func watchGroups1(beam.X, iterT, func([]byte))                             {}
func watchGroups2(beam.X, iterT, iterU, func([]byte))                      {}
func watchGroups3(beam.X, iterT, iterU, iterV, func([]byte))               {}
func watchGroups4(beam.X, iterT, iterU, iterV, iterW, func([]byte))        {}
func watchGroups5(beam.X, iterT, iterU, iterV, iterW, iterY, func([]byte)) {}
