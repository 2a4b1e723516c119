// Package pubsubio has the signatures of Beam's own pubsubio, which runs only on
// Dataflow, so that a pipeline moves over by changing one import.
//
// It connects to the emulator that PUBSUB_EMULATOR_HOST names, or else to the
// service with Application Default Credentials. For anything more, use packages
// source and sink.
//
// Under --runner=dataflow, Read is Beam's own, and so uses Dataflow's native
// reader. Write is this connector's on every runner.
package pubsubio

import (
	"fmt"
	"reflect"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	beamio "github.com/apache/beam/sdks/v2/go/pkg/beam/io/pubsubio"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/client/names"
)

func init() {
	beam.RegisterType(reflect.TypeFor[*pubsubpb.PubsubMessage]())
	register.Function1x1(toData)
	register.Function1x1(toProto)
	register.Function1x2(fromProto)
}

// ReadOptions says what to read. Exactly one of Topic and Subscription is set.
type ReadOptions struct {
	Topic              string
	Subscription       string
	IDAttribute        string
	TimestampAttribute string
	WithAttributes     bool
}

// Read returns an unbounded PCollection<[]byte> of the messages' data, or with
// WithAttributes a PCollection<*pubsubpb.PubsubMessage>. It is [source.Read],
// or on Dataflow Beam's own Read.
func Read(s beam.Scope, project string, opts ReadOptions) beam.PCollection {
	if (opts.Topic == "") == (opts.Subscription == "") {
		panic("pubsubio.Read: set exactly one of Topic and Subscription")
	}
	name, err := names.Subscription(project, opts.Subscription)
	if opts.Topic != "" {
		name, err = names.Topic(project, opts.Topic)
	}
	if err != nil {
		panic(fmt.Sprintf("pubsubio.Read: %v", err))
	}
	if runner.IsDataflow() {
		// Beam's Read takes short names only.
		if opts.Topic != "" {
			opts.Topic = names.ID(name)
		} else {
			opts.Subscription = names.ID(name)
		}
		return beamio.Read(s, names.Project(name), beamio.ReadOptions(opts))
	}
	s = s.Scope("pubsubio.Read")
	options := []source.Option{source.SubscriptionProject(project)}
	if opts.IDAttribute != "" {
		options = append(options, source.IDAttribute(opts.IDAttribute))
	}
	if opts.TimestampAttribute != "" {
		options = append(options, source.TimestampAttribute(opts.TimestampAttribute))
	}
	messages := source.Read(s, name, options...)
	if opts.WithAttributes {
		return beam.ParDo(s, toProto, messages)
	}
	return beam.ParDo(s, toData, messages)
}

// Write publishes a PCollection<[]byte> or PCollection<*pubsubpb.PubsubMessage>.
// It is [sink.Write].
func Write(s beam.Scope, project, topic string, col beam.PCollection) {
	name, err := names.Topic(project, topic)
	if err != nil {
		panic(fmt.Sprintf("pubsubio.Write: %v", err))
	}
	var options []sink.Option
	if col.Type().Type() == reflect.TypeFor[*pubsubpb.PubsubMessage]() {
		options = append(options, sink.Encode(fromProto))
	}
	sink.Write(s.Scope("pubsubio.Write"), name, col, options...)
}

func toData(m connector.Message) []byte { return m.Data }

func toProto(m connector.Message) *pubsubpb.PubsubMessage {
	return &pubsubpb.PubsubMessage{
		Data: m.Data, Attributes: m.Attributes, OrderingKey: m.OrderingKey,
		MessageId: m.ID, PublishTime: timestamppb.New(m.PublishTime),
	}
}

func fromProto(m *pubsubpb.PubsubMessage) (connector.Message, error) {
	return connector.Message{Data: m.GetData(), Attributes: m.GetAttributes(), OrderingKey: m.GetOrderingKey()}, nil
}
