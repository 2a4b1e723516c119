// Package otlp exports the command's spans, as the standard OTEL_* variables say.
package otlp

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.26.0"
	"golang.org/x/time/rate"

	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

// queueSize replaces the SDK's 2,048, because the acks of one bundle can end
// 10,000 spans at once. Spans that find the queue full are dropped.
const queueSize = 32_768

// An Exporter sends spans in the background, and never holds up a message.
type Exporter struct {
	*sdktrace.TracerProvider
	// Closer sends what is left.
	Closer *shutdown.Closer
}

// Start does not wait for the collector. It returns nil if the variables turn
// tracing off, or name no collector that it can use.
func Start(ctx context.Context) *Exporter {
	if choice([]string{"OTEL_SDK_DISABLED"}, "true", "false") == "true" || choice([]string{"OTEL_TRACES_EXPORTER"}, "otlp", "none") == "none" {
		return nil
	}
	routeLogs()
	exporter, err := newExporter(ctx)
	if err != nil {
		// Do not fall back on the default collector: it would get headers that are meant for
		// another.
		slog.Warn("tracing is off", "error", err.Error())
		return nil
	}
	self, err := resource.New(ctx, resource.WithAttributes(semconv.ServiceName("beampubsub")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		slog.Warn("a part of OTEL_RESOURCE_ATTRIBUTES is ignored: write KEY=VALUE, with commas between", "error", err.Error())
	}
	queue := size("OTEL_BSP_MAX_QUEUE_SIZE", queueSize)
	batching := []sdktrace.BatchSpanProcessorOption{
		sdktrace.WithMaxQueueSize(queue),
		sdktrace.WithMaxExportBatchSize(min(queue, size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", sdktrace.DefaultMaxExportBatchSize))),
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter, batching...), sdktrace.WithResource(self))
	return &Exporter{provider, residue.SpanExporter.Watch("OTLP", &shutdown.Closer{
		Name: "the span exporter",
		// Only a flush says whether the last spans arrived.
		Graceful: func(ctx context.Context) error { return errors.Join(provider.ForceFlush(ctx), provider.Shutdown(ctx)) },
	})}
}

func newExporter(ctx context.Context) (*otlptrace.Exporter, error) {
	if err := checkEndpoint(); err != nil {
		return nil, err
	}
	choice(forms("COMPRESSION"), "gzip", "none") // The SDK reads it too, but gives no warning.
	// The standard's default collector is on localhost in plain text, and the Go SDK's uses TLS.
	plain := setting("ENDPOINT") == "" && setting("INSECURE") == "" && setting("CERTIFICATE") == ""
	switch grpc := choice(forms("PROTOCOL"), "http/protobuf", "grpc") == "grpc"; {
	case grpc && plain:
		return otlptracegrpc.New(ctx, otlptracegrpc.WithInsecure())
	case grpc:
		return otlptracegrpc.New(ctx)
	case plain:
		return otlptracehttp.New(ctx, otlptracehttp.WithInsecure())
	default:
		return otlptracehttp.New(ctx)
	}
}

// routeLogs keeps the SDK from writing to standard error by itself, and a dead
// collector from filling the log.
func routeLogs() {
	otel.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	seldom := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		seldom.Do(func() { slog.Warn("tracing has a fault, which costs spans and no messages", "error", err.Error()) })
	}))
}
