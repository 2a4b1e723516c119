// Package metrics keeps the connector's Prometheus metrics. They belong to the
// process, and so outlive every bundle, job and restart.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Namespace begins the name of every metric.
const Namespace = "beampubsub"

// Restarts counts the times that a failed job was started again in this process.
var Restarts = prometheus.NewCounter(prometheus.CounterOpts{
	Namespace: Namespace, Name: "restarts_total",
	Help: "Times that a failed job was started again in this process.",
})

// Collector collects every metric of this package.
func Collector() prometheus.Collector {
	return Join(Restarts, processes, lookups, sources, sinks, archives, users)
}

// Join makes one collector of several.
func Join(collectors ...prometheus.Collector) prometheus.Collector {
	joined := prometheus.NewRegistry()
	joined.MustRegister(collectors...)
	return joined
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
	Late, Moved                              int64
	Received, Acked, Nacked, Held, Filtered  int64
	Published, Failed, DeadLettered, Dropped int64
	Archived, ArchiveFiles                   int64
	Restarts                                 int64
}

// Totals returns the main counts as they stand.
func Totals() Counts {
	c := Counts{Restarts: int64(Value(Restarts))}
	for _, s := range sources.all() {
		c.Received += int64(Value(s.Received))
		c.Acked += int64(Value(s.Acked))
		c.Nacked += int64(Value(s.Nacked))
		c.Filtered += int64(Value(s.Filtered))
		c.Late += int64(Value(s.Late))
		c.Moved += int64(Value(s.Moved))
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
	for _, a := range archives.all() {
		c.Archived += int64(Value(a.Messages))
		c.ArchiveFiles += int64(Value(a.Files))
	}
	return c
}
