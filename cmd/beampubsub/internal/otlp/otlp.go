// Package otlp exports the command's spans, as the standard OTEL_* variables say.
package otlp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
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
// tracing off.
func Start(ctx context.Context) (*Exporter, error) {
	switch name := variable("OTEL_TRACES_EXPORTER"); {
	case name == "none" || variable("OTEL_SDK_DISABLED") == "true":
		return nil, nil
	case name != "" && name != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q: write otlp or none, or leave it out", name)
	}
	client, err := newClient()
	if err != nil {
		return nil, err
	}
	exporter, err := otlptrace.New(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("check the OTEL_EXPORTER_OTLP_* variables: %w", err)
	}
	self, err := resource.New(ctx, resource.WithAttributes(semconv.ServiceName("beampubsub")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("check OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	var batching []sdktrace.BatchSpanProcessorOption
	if variable("OTEL_BSP_MAX_QUEUE_SIZE") == "" {
		batching = append(batching, sdktrace.WithMaxQueueSize(queueSize))
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter, batching...), sdktrace.WithResource(self))
	return &Exporter{provider, residue.SpanExporter.Watch("OTLP", &shutdown.Closer{
		Name: "the span exporter",
		// Only a flush says whether the last spans arrived.
		Graceful: func(ctx context.Context) error { return errors.Join(provider.ForceFlush(ctx), provider.Shutdown(ctx)) },
	})}, nil
}

func newClient() (otlptrace.Client, error) {
	if err := checkEndpoint(); err != nil {
		return nil, err
	}
	routeLogs()
	// The standard's default collector is on localhost in plain text, and the Go SDK's uses TLS.
	plain := setting("ENDPOINT") == "" && setting("INSECURE") == "" && setting("CERTIFICATE") == ""
	switch protocol := setting("PROTOCOL"); protocol {
	case "", "http/protobuf":
		if plain {
			return otlptracehttp.NewClient(otlptracehttp.WithInsecure()), nil
		}
		return otlptracehttp.NewClient(), nil
	case "grpc":
		if plain {
			return otlptracegrpc.NewClient(otlptracegrpc.WithInsecure()), nil
		}
		return otlptracegrpc.NewClient(), nil
	default:
		return nil, fmt.Errorf("the OTLP protocol is %q: set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or grpc", protocol)
	}
}

// checkEndpoint refuses a bare HOST:PORT, for which the SDK would send every span
// to its default collector, or nowhere.
func checkEndpoint() error {
	name := "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
	if variable(name) == "" {
		name = "OTEL_EXPORTER_OTLP_ENDPOINT"
	}
	if variable(name) == "" {
		return nil
	}
	if u, err := url.Parse(variable(name)); err != nil || u.Hostname() == "" && u.Scheme != "unix" {
		return fmt.Errorf("%s is not a URL: write http://HOST:PORT, or https:// for TLS, with gRPC too", name)
	}
	return nil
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

func variable(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// setting reads an OTLP variable, whose form for traces overrides the general one.
func setting(name string) string {
	return cmp.Or(variable("OTEL_EXPORTER_OTLP_TRACES_"+name), variable("OTEL_EXPORTER_OTLP_"+name))
}
