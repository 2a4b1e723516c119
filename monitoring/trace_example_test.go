package monitoring_test

import (
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/beampubsub/beampubsub/monitoring"
)

func ExampleTrace() {
	// In main, before beam.Init, so that it also runs in every worker. Give the
	// provider your exporter with sdktrace.WithBatcher.
	monitoring.Trace(sdktrace.NewTracerProvider())
}
