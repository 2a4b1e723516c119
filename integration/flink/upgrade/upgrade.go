// Package upgrade is a user's pipeline, which a test builds both with the first
// release and with today's code. So it may use only what that release exported.
package upgrade

import (
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

func init() {
	register.Function1x1(kindOf)
	register.Function2x1(toRow)
	register.Function1x2(byKind)
	register.Function3x0(ungroup)
	register.Iter1[connector.Message]()
	register.Emitter1[connector.Message]()
}

func kindOf(m connector.Message) string { return m.Attributes["kind"] }

func toRow(kind string, n int) pipelines.CountRow {
	return pipelines.CountRow{Key: kind, Count: int64(n)}
}

func byKind(m connector.Message) (string, connector.Message) { return m.Attributes["kind"], m }

func ungroup(_ string, next func(*connector.Message) bool, emit func(connector.Message)) {
	for m := (connector.Message{}); next(&m); m = (connector.Message{}) {
		emit(m)
	}
}

// Pipeline counts the subscription "counted" into the topic "counts", and copies
// "input" to "output" through a grouping. Its windows outlast a test.
//
// Flink knows a step by its place in the graph, so a step more or less in any of
// the connector's transforms keeps the checkpoint from being resumed.
func Pipeline(emulator, project string) *beam.Pipeline {
	const size = 1000 * time.Hour
	conn, in := connector.Connection{Emulator: emulator}, "projects/"+project
	p, s := beam.NewPipelineWithRoot()
	windows := window.NewFixedWindows(size)
	counted := beam.WindowInto(s, windows, source.Read(s, in+"/subscriptions/counted", source.Connect(conn)))
	sink.Write(s, in+"/topics/counts", beam.ParDo(s, toRow, stats.Count(s, beam.ParDo(s, kindOf, counted))), sink.Connect(conn), sink.EncodeJSON())
	messages := beam.WindowInto(s, windows, source.Read(s, in+"/subscriptions/input", source.Connect(conn)))
	sink.Write(s, in+"/topics/output", beam.ParDo(s, ungroup, beam.GroupByKey(s, beam.ParDo(s, byKind, messages))), sink.Connect(conn))
	return p
}
