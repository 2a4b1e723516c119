package pipelines

import (
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/filter"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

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
