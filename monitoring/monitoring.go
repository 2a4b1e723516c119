// Package monitoring shows what the connector is doing in this process: why
// a job is stuck, its Prometheus metrics, whether it can reach Pub/Sub, and what
// its stops have left behind.
//
// Most programs need only the option pipelines.ServeMetrics. One that has a
// registry or an HTTP server of its own takes [Collector] or [Handler] instead.
// docs/status.md explains the status, and docs/operations.md every metric.
package monitoring

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/trace"

	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/residue"
)

// Collector collects every metric of the connector. It includes
// [residue.Collector], so a registry takes one or the other.
func Collector() prometheus.Collector {
	return metrics.Join(metrics.Collector(), health.Collector(), longCalls{}, residue.Collector())
}

// Handler serves, without authentication:
//
//	/              a page that says what is wrong, and shows the pipeline with its counts
//	/status        the same as JSON
//	/metrics       the connector's metrics, the pipeline's own, and the Go runtime's and the process's
//	/healthz       200 while the process lives
//	/readyz        200, or 503 and the resources that cannot be reached
//	/residue       the latest incidents as a JSON array, newest first
//	/debug/pprof/  Go's profiles, for clients on loopback only
//
// /healthz ignores outages because a liveness probe would kill the process,
// which mends nothing and erases its residue.
func Handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(Collector(), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", serveText("ok\n"))
	mux.HandleFunc("GET /readyz", serveReadiness)
	mux.HandleFunc("GET /residue", serveResidue)
	mux.HandleFunc("GET /status", serveStatus)
	mux.HandleFunc("GET /debug/pprof", serveProfile)
	mux.HandleFunc("GET /debug/pprof/{name...}", serveProfile)
	mux.HandleFunc("GET /{$}", servePage)
	return mux
}

func serveText(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprint(w, text)
	}
}

func serveReadiness(w http.ResponseWriter, r *http.Request) {
	var lines []string
	for _, outage := range health.Outages() {
		lines = append(lines, fmt.Sprintf("cannot reach %s %q: %q", outage.Kind, outage.Resource, outage.Err))
	}
	if failure := health.Stuck(); failure != nil {
		lines = append(lines, fmt.Sprintf("the job keeps failing: %q", failure))
	}
	if len(lines) > 0 {
		http.Error(w, strings.Join(lines, "\n"), http.StatusServiceUnavailable)
		return
	}
	serveText("ok\n")(w, r)
}

func serveResidue(w http.ResponseWriter, _ *http.Request) { writeJSON(w, residue.Incidents()) }

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(value) // Fails only if the client has gone.
}

// Trace is pipelines.Trace for every job of this process, and nil turns it off
// again. It is for workers that Beam starts, as on Dataflow,
// which no option reaches: call it in main, before beam.Init.
func Trace(provider trace.TracerProvider) { tracing.SetDefault(tracing.New(provider)) }
