// Package upgrade is a user's pipeline, which a test builds both with the first
// release and with today's code. So it may use only what that release exported.
package upgrade

import (
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

func init() {
	register.Function1x2(byKind)
	register.Function3x0(ungroup)
	register.Iter1[connector.Message]()
	register.Emitter1[connector.Message]()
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
func Pipeline(emulator, project string) (*beam.Pipeline, error) {
	const size = 1000 * time.Hour
	conn, in := connector.Connection{Emulator: emulator}, "projects/"+project
	p, err := pipelines.Count{
		Subscription: in + "/subscriptions/counted", Topic: in + "/topics/counts", Window: size, KeyAttribute: "kind",
		Read: []source.Option{source.Connect(conn), source.MaxLease(2 * size)}, Write: []sink.Option{sink.Connect(conn)},
	}.Pipeline()
	if err != nil {
		return nil, err
	}
	s := p.Root()
	messages := beam.WindowInto(s, window.NewFixedWindows(size), source.Read(s, in+"/subscriptions/input", source.Connect(conn)))
	sink.Write(s, in+"/topics/output", beam.ParDo(s, ungroup, beam.GroupByKey(s, beam.ParDo(s, byKind, messages))), sink.Connect(conn))
	return p, nil
}
