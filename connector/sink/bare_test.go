package sink_test

import (
	"bytes"
	"crypto/rand"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

type shipmentCount struct{ N int }

func init() { beam.RegisterType(reflect.TypeFor[shipmentCount]()) }

// filling gives m random data, so that its request to topic is short of the limit by spare bytes.
func filling(topic string, m connector.Message, spare int) connector.Message {
	m.Data = make([]byte, limits.RequestBytes/2)
	size, _ := limits.Check(topic, &m)
	m.Data = make([]byte, len(m.Data)+limits.RequestBytes-limits.FieldSize(len(topic))-limits.FieldSize(size)-spare)
	_, _ = rand.Read(m.Data)
	return m
}

func TestAnUndecodableMessageAtTheLimitCostsOnlyItself(t *testing.T) {
	for name, options := range map[string][]pubsubtest.Option{"pubsubtest": nil, "emulator": {pubsubtest.Emulator()}} {
		t.Run(name, func(t *testing.T) {
			ps := pubsubtest.New(t, append(options, pubsubtest.Topic("dead", "dead-sub"), pubsubtest.Topic("out", "out-sub"), pubsubtest.Topic("live", "live-sub"))...)
			crowded := map[string]string{}
			for i := range limits.Attributes {
				crowded[strconv.Itoa(i)] = strings.Repeat("\x01", limits.AttributeValueBytes) // Six times as long in JSON.
			}
			live := ps.Topic("live")
			bad := []connector.Message{
				{Data: filling(live, connector.Message{}, 0).Data[:9_999_800]},
				filling(live, connector.Message{}, 0),
				filling(live, connector.Message{Attributes: crowded, OrderingKey: "key"}, 0),
				filling(live, connector.Message{Attributes: crowded}, 400_000),
			}
			for _, m := range append(bad, connector.Message{Data: []byte(`{"N":1}`)}) {
				ps.Publish("live", m)
			}

			p, s := beam.NewPipelineWithRoot()
			values, failures := source.DecodeJSON[shipmentCount](s, source.Read(s, ps.Subscription("live-sub"), source.Connect(ps.Connection()), source.StopAfter(len(bad)+1)))
			sink.Write(s, ps.Topic("out"), values, sink.EncodeJSON(), sink.Connect(ps.Connection()))
			sink.WriteDeadLetters(s, ps.Topic("dead"), failures, sink.Connect(ps.Connection()))
			if err := pipelines.Run(t.Context(), p, pipelines.Restarts(0), pipelines.StateDir(t.TempDir())); err != nil {
				t.Fatal(err)
			}
			ps.AwaitAcked("live-sub")
			ps.Await("out-sub", 1)

			for _, letter := range append(ps.Await("dead-sub", len(bad)), ps.Drain("dead-sub")...) {
				got, err := sink.DecodeDeadLetter(letter)
				m := got.Message
				i := slices.IndexFunc(bad, func(sent connector.Message) bool {
					return bytes.Equal(sent.Data, m.Data) && maps.Equal(sent.Attributes, m.Attributes) && sent.OrderingKey == m.OrderingKey
				})
				if err != nil || i < 0 {
					t.Fatalf("a letter with %d bytes and %d attributes is of no message, or repeats one (%v)", len(m.Data), len(m.Attributes), err)
				}
				if len(m.Data) == 9_999_800 && (got.Reason != connector.Undecodable || m.Subscription != ps.Subscription("live-sub")) {
					t.Errorf("a letter with room for them has the reason %q and the subscription %q", got.Reason, m.Subscription)
				}
				bad = slices.Delete(bad, i, i+1)
			}
		})
	}
}
