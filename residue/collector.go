package residue

import (
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Collector returns a Prometheus collector of the counters, present at
// zero from the first scrape, and of the gauge
// beampubsub_abandoned_shutdowns_running. Register it where you like.
func Collector() prometheus.Collector { return prometheus.CollectorFunc(collect) }

var help = map[Kind]string{
	ShutdownAbandoned: "Closes of a %s that overran their budget and were abandoned.",
	FailureUnreported: "Failures of a %s that no bundle, job or caller received.",
}

func collect(metrics chan<- prometheus.Metric) {
	for _, c := range Snapshot() {
		text := fmt.Sprintf(help[c.Kind], strings.ReplaceAll(string(c.Owner), "_", " "))
		desc := prometheus.NewDesc(c.Metric(), text, nil, nil)
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(c.Value))
	}
	desc := prometheus.NewDesc("beampubsub_abandoned_shutdowns_running", "Abandoned closes that have not returned yet.", nil, nil)
	metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(stillRunning()))
}
