package source_test

import (
	"context"
	"log"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

// This drops the copies that a producer's retries make, as well as redeliveries.
// It needs a cluster, such as that of "beampubsub flink --dir DIR".
func ExampleRemoveRedeliveries() {
	p, s := beam.NewPipelineWithRoot()
	orders := source.Read(s, "projects/shop/subscriptions/orders", source.IDAttribute("order-id"), source.RemoveRedeliveries())
	sink.Write(s, "projects/shop/topics/unique-orders", orders)

	flink := pipelines.Flink{JobEndpoint: "127.0.0.1:8099", JobName: "unique-orders"}
	if err := pipelines.Run(context.Background(), p, pipelines.OnFlink(flink)); err != nil {
		log.Fatal(err)
	}
}
