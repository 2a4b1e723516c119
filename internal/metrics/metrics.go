// Package metrics keeps the connector's Prometheus metrics, and whether each
// source and sink can reach the service. Both belong to the process: they
// outlive every bundle, job and restart.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

const namespace = "beampubsub"

// Restarts counts the times that a failed job was started again in this process.
var Restarts = prometheus.NewCounter(prometheus.CounterOpts{
	Namespace: namespace, Name: "restarts_total",
	Help: "Times that a failed job was started again in this process.",
})

// Collector collects every metric of this package.
func Collector() prometheus.Collector {
	return Join(Restarts, sources, sinks, &links)
}

// Join makes one collector of several.
func Join(collectors ...prometheus.Collector) prometheus.Collector { return joined(collectors) }

type joined []prometheus.Collector

func (j joined) Describe(ch chan<- *prometheus.Desc) {
	for _, c := range j {
		c.Describe(ch)
	}
}

func (j joined) Collect(ch chan<- prometheus.Metric) {
	for _, c := range j {
		c.Collect(ch)
	}
}

// Value reads a counter or a gauge, or how many values a histogram has observed.
func Value(m prometheus.Metric) float64 {
	var out dto.Metric
	_ = m.Write(&out) // Fails only for a metric made by prometheus.NewInvalidMetric.
	// The getters of the two kinds that m is not return zero.
	return out.GetCounter().GetValue() + out.GetGauge().GetValue() + float64(out.GetHistogram().GetSampleCount())
}

// Counts are the main counts of the process, over all subscriptions and topics.
type Counts struct {
	Received, Acked, Nacked, Held            int64
	Published, Failed, DeadLettered, Dropped int64
	Restarts                                 int64
}

// Totals returns the main counts as they stand.
func Totals() Counts {
	c := Counts{Restarts: int64(Value(Restarts))}
	for _, s := range sources.all() {
		c.Received += int64(Value(s.Received))
		c.Acked += int64(Value(s.Acked))
		c.Nacked += int64(Value(s.Nacked))
		c.Held += int64(Value(s.HeldMessages))
	}
	for _, s := range sinks.all() {
		c.Published += int64(Value(s.Published))
		c.DeadLettered += int64(Value(s.DeadLettered))
		c.Dropped += int64(Value(s.Dropped))
		for _, failed := range s.failed {
			c.Failed += int64(Value(failed))
		}
	}
	return c
}
