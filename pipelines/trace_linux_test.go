package pipelines_test

import (
	"syscall"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// BenchmarkTracing relays 256-byte messages. Its CPU time includes the broker's,
// and not that of encoding and sending the spans.
func BenchmarkTracing(b *testing.B) {
	for _, c := range []struct {
		name    string
		sampled float64
	}{{"off", 0}, {"1%", 0.01}, {"100%", 1}} {
		b.Run(c.name, func(b *testing.B) {
			kit := pubsubtest.New(b, pubsubtest.Topic("input", "reader"), pubsubtest.Topic("output"))
			if err := broker.At(kit.Addr()).Preload(kit.Topic("input"), b.N, connector.Message{Data: make([]byte, 256)}); err != nil {
				b.Fatal(err)
			}
			p, err := pipelines.Relay{
				Subscription: kit.Subscription("reader"), Topic: kit.Topic("output"),
				Read:  []source.Option{source.Connect(kit.Connection()), source.StopAfter(b.N)},
				Write: []sink.Option{sink.Connect(kit.Connection())},
			}.Pipeline()
			if err != nil {
				b.Fatal(err)
			}
			var options []pipelines.Option
			if c.sampled > 0 {
				provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()),
					sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(c.sampled))))
				defer func() { _ = provider.Shutdown(b.Context()) }()
				options = append(options, pipelines.Trace(provider))
			}
			b.ReportAllocs()
			b.ResetTimer()
			before := cpuTime(b)
			if err := pipelines.Run(b.Context(), p, options...); err != nil {
				b.Fatal(err)
			}
			b.ReportMetric(float64(cpuTime(b)-before)/float64(b.N), "cpu-ns/op")
		})
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
