package pipelines

import (
	"fmt"
	"reflect"
	"runtime"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/message/filter"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// Relay copies a subscription to a topic: data, attributes and ordering key
// unchanged. Each key's messages are published in the order of their delivery,
// so a subscription with ordering keeps its order.
type Relay struct {
	// Subscription and Topic are full names.
	Subscription, Topic string

	Read  []source.Option
	Write []sink.Option

	// Filter, if set, picks the messages to copy, in the syntax of a subscription's
	// filter. The others are acked, and counted.
	Filter string
}

// Pipeline builds the relay, for [Run]. A wrong name or option is an error.
func (r Relay) Pipeline() (*beam.Pipeline, error) {
	wanted, err := filter.Parse(r.Filter)
	if err != nil {
		return nil, fmt.Errorf("pipelines.Relay: the Filter is wrong: %w", err)
	}
	return build(func(s beam.Scope) {
		messages := source.Read(s, r.Subscription, r.Read...)
		if !wanted.IsZero() {
			messages = beam.ParDo(s.Scope("filter"), &filterFn{Expression: r.Filter, Subscription: r.Subscription}, messages)
		}
		sink.Write(s, r.Topic, messages, r.Write...)
	})
}

// build turns the panic by which a transform refuses its arguments into an error.
func build(construct func(beam.Scope)) (p *beam.Pipeline, err error) {
	defer func() {
		switch refusal := recover().(type) {
		case nil:
		case runtime.Error:
			panic(refusal)
		default:
			p, err = nil, fmt.Errorf("%v", refusal)
		}
	}()
	p, s := beam.NewPipelineWithRoot()
	construct(s)
	return p, nil
}

func init() { beam.RegisterType(reflect.TypeFor[filterFn]()) }

// filterFn passes on the messages that match, and counts the others, which are
// acked with the rest of their bundle.
type filterFn struct {
	Expression, Subscription string

	filter  filter.Filter
	leftOut prometheus.Counter
}

func (fn *filterFn) Setup() (err error) {
	fn.leftOut = metrics.ForSource(fn.Subscription).Filtered
	fn.filter, err = filter.Parse(fn.Expression)
	return err
}

func (fn *filterFn) ProcessElement(m connector.Message, emit func(connector.Message)) {
	if fn.filter.Matches(m.Attributes) {
		emit(m)
	} else {
		fn.leftOut.Inc()
	}
}
