package monitoring

import (
	"bytes"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/status/page"
)

func serveStatus(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, status.Now(health.AddProblems))
}

func servePage(w http.ResponseWriter, _ *http.Request) {
	var html bytes.Buffer
	if err := page.Write(&html, status.Now(health.AddProblems)); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", page.Policy)
	w.Header().Set("Cache-Control", "no-store")
	_, _ = html.WriteTo(w) // Fails only if the client has gone.
}

// longCalls collects how long each step has been in its current call.
type longCalls struct{}

var callSeconds = prometheus.NewDesc(metrics.Namespace+"_step_call_seconds", "How long a step has been in one call.", []string{"step"}, nil)

func (longCalls) Describe(ch chan<- *prometheus.Desc) { ch <- callSeconds }

func (longCalls) Collect(ch chan<- prometheus.Metric) {
	longest := map[string]float64{}
	for _, step := range status.Now().Steps {
		name := metrics.SafeLabel(step.Name) // Two jobs can have steps of one name.
		longest[name] = max(longest[name], step.CallSeconds)
	}
	for step, seconds := range longest {
		ch <- prometheus.MustNewConstMetric(callSeconds, prometheus.GaugeValue, seconds, step)
	}
}
