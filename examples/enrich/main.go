// Enrich reads orders, prices them from a catalogue and publishes the result. An
// order that cannot be priced goes whole to a dead-letter topic, and the rest
// flow on. examples/README.md shows how to run it.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"reflect"
	"syscall"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

// Order is what producers publish.
type Order struct {
	ID       string `json:"id"`
	SKU      string `json:"sku"`
	Quantity int64  `json:"quantity"`
}

// PricedOrder is what this pipeline publishes.
type PricedOrder struct {
	ID         string `json:"id"`
	Product    string `json:"product"`
	TotalCents int64  `json:"totalCents"`
}

type product struct {
	name  string
	cents int64
}

var catalogue = map[string]product{
	"TEA-1": {"Green tea", 450},
	"POT-2": {"Teapot", 2900},
}

const maxQuantity = 10_000

// Workers find types and functions by name.
func init() {
	beam.RegisterType(reflect.TypeFor[Order]())
	beam.RegisterType(reflect.TypeFor[PricedOrder]())
	register.Function1x2(parseOrder)
	register.Function1x1(price)
}

// parseOrder makes every check that can reject an order: here the message is
// still at hand, so its dead letter can be redriven once the cause is mended.
func parseOrder(m connector.Message) (Order, error) {
	var order Order
	if err := json.Unmarshal(m.Data, &order); err != nil {
		return order, err
	}
	if _, ok := catalogue[order.SKU]; !ok {
		return order, fmt.Errorf("SKU %q is not in the catalogue", order.SKU)
	}
	if order.Quantity < 1 || order.Quantity > maxQuantity {
		return order, fmt.Errorf("quantity %d is not from 1 to %d", order.Quantity, maxQuantity)
	}
	return order, nil
}

func price(order Order) PricedOrder {
	p := catalogue[order.SKU]
	return PricedOrder{ID: order.ID, Product: p.name, TotalCents: p.cents * order.Quantity}
}

func newPipeline(conn connector.Connection, project string) *beam.Pipeline {
	var (
		orders = "projects/" + project + "/subscriptions/orders-enrich"
		priced = "projects/" + project + "/topics/priced"
		dead   = "projects/" + project + "/topics/dead"
	)
	p, s := beam.NewPipelineWithRoot()
	parsed, rejected := source.Decode(s, parseOrder, source.Read(s, orders, source.Connect(conn)))
	sink.WriteDeadLetters(s, dead, rejected, sink.Connect(conn))
	sink.Write(s, priced, beam.ParDo(s, price, parsed), sink.Connect(conn), sink.EncodeJSON(), sink.DeadLetterTopic(dead))
	return p
}

func main() {
	project := flag.String("project", os.Getenv("GOOGLE_CLOUD_PROJECT"), "the project of the topics and the subscription")
	metricsAddr := flag.String("metrics-addr", "", "serve /metrics, /healthz, /readyz and /residue on this HOST:PORT")
	flag.Parse()
	if *project == "" {
		log.Fatal("set --project or GOOGLE_CLOUD_PROJECT")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	// The zero Connection is PUBSUB_EMULATOR_HOST if that is set, and otherwise Google Cloud.
	if err := pipelines.Run(ctx, newPipeline(connector.Connection{}, *project), pipelines.ServeMetrics(*metricsAddr)); err != nil {
		log.Fatal(err)
	}
}
