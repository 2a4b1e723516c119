package pipelines

import (
	"fmt"
	"runtime"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
)

// Relay copies a subscription to a topic: data, attributes and ordering key
// unchanged. Each key's messages are published in the order of their delivery,
// so a subscription with ordering keeps its order.
type Relay struct {
	// Subscription and Topic are full names.
	Subscription, Topic string

	Read  []source.Option
	Write []sink.Option
}

// Pipeline builds the relay, for [Run]. A wrong name or option is an error.
func (r Relay) Pipeline() (*beam.Pipeline, error) {
	return build(func(s beam.Scope) {
		sink.Write(s, r.Topic, source.Read(s, r.Subscription, r.Read...), r.Write...)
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
