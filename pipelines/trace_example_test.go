package pipelines_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func ExampleTrace() {
	ctx := context.Background()
	server, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("orders", "orders-in"), pubsubtest.Topic("shipping"))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	_ = server.Send(ctx, "orders", pubsubtest.Text("one teapot")...)

	// A real program has sdktrace.WithBatcher and an exporter here.
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	p, err := pipelines.Relay{
		Subscription: server.Subscription("orders-in"),
		Topic:        server.Topic("shipping"),
		Read:         []source.Option{source.Connect(server.Connection()), source.StopAfter(1)},
		Write:        []sink.Option{sink.Connect(server.Connection())},
	}.Pipeline()
	if err == nil {
		err = pipelines.Run(ctx, p, pipelines.Trace(provider))
	}
	if err != nil {
		fmt.Println(err)
	}
	for _, span := range spans.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// shipping create
	// orders-in subscribe
}
