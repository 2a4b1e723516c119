// Enrich reads orders, asks an HTTP service for each one's price, and publishes
// the result. The service is slow and flaky, so calls run many at once and are
// retried. An order that cannot be priced goes whole to a dead-letter topic, and
// the rest flow on. examples/README.md shows how to run it.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/gcpopts"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/x/beamx"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
)

// Order is what producers publish.
type Order struct {
	ID       string `json:"id"`
	SKU      string `json:"sku"`
	Quantity int64  `json:"quantity"`
}

// Product is what the catalogue answers.
type Product struct {
	Name  string `json:"name"`
	Cents int64  `json:"cents"`
}

// PricedOrder is what this pipeline publishes.
type PricedOrder struct {
	ID         string `json:"id"`
	Product    string `json:"product"`
	TotalCents int64  `json:"totalCents"`
}

// Result is published with the attributes and ordering key of its order.
type Result = connector.Decoded[PricedOrder]

const (
	maxQuantity = 10_000
	concurrency = 200
)

// Workers find types by name.
func init() {
	beam.RegisterType(reflect.TypeFor[Pricer]())
	beam.RegisterType(reflect.TypeFor[Result]())
}

// Pricer prices orders. Its exported fields travel to each worker, which sets it up once.
type Pricer struct {
	CatalogueURL string
	client       *http.Client
}

// Setup makes a client that keeps a connection for each call. Go's default keeps two.
func (p *Pricer) Setup(context.Context) error {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = concurrency, concurrency
	p.client = &http.Client{Transport: transport}
	return nil
}

// Close ends the client's connections.
func (p *Pricer) Close() error {
	p.client.CloseIdleConnections()
	return nil
}

// Call marks the errors that are the order's own fault. Any other is retried.
func (p *Pricer) Call(ctx context.Context, m connector.Message) (Result, error) {
	var order Order
	if err := json.Unmarshal(m.Data, &order); err != nil {
		return Result{}, process.Permanent(err)
	}
	if order.Quantity < 1 || order.Quantity > maxQuantity {
		return Result{}, process.Permanent(fmt.Errorf("quantity %d is not from 1 to %d", order.Quantity, maxQuantity))
	}
	product, err := p.product(ctx, order.SKU)
	return Result{Value: PricedOrder{order.ID, product.Name, product.Cents * order.Quantity}, Message: m}, err
}

func (p *Pricer) product(ctx context.Context, sku string) (product Product, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.CatalogueURL+"/product?sku="+url.QueryEscape(sku), nil)
	if err != nil {
		return product, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return product, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(response.Body).Decode(&product)
	case http.StatusNotFound:
		// Not permanent: a wrong URL would give every order this answer.
		err = fmt.Errorf("SKU %q is not in the catalogue", sku)
	default:
		err = process.Unavailable(fmt.Errorf("the catalogue answered %s", response.Status))
	}
	return product, err
}

func newPipeline(conn connector.Connection, project, catalogueURL string) *beam.Pipeline {
	var (
		orders = "projects/" + project + "/subscriptions/orders-enrich"
		priced = "projects/" + project + "/topics/priced"
		dead   = "projects/" + project + "/topics/dead"
	)
	p, s := beam.NewPipelineWithRoot()
	results, failures := process.MapWith(s, &Pricer{CatalogueURL: catalogueURL}, source.Read(s, orders, source.Connect(conn)),
		process.Concurrency(concurrency), process.Timeout(5*time.Second), process.Retries(5, 50*time.Millisecond))
	sink.Write(s, priced, results, sink.Connect(conn), sink.EncodeJSON(), sink.DeadLetterTopic(dead))
	sink.WriteDeadLetters(s, dead, failures, sink.Connect(conn))
	return p
}

func main() {
	catalogueURL := flag.String("catalogue", "", "the catalogue's URL; without it, a flaky one is started on loopback")
	flag.Parse()
	beam.Init()
	project := cmp.Or(*gcpopts.Project, os.Getenv("GOOGLE_CLOUD_PROJECT"))
	if project == "" {
		log.Fatal("set --project or GOOGLE_CLOUD_PROJECT")
	}
	if *catalogueURL == "" {
		*catalogueURL = startCatalogue().URL
	}
	// The zero Connection is PUBSUB_EMULATOR_HOST if that is set, and otherwise Google Cloud.
	if err := beamx.Run(context.Background(), newPipeline(connector.Connection{}, project, *catalogueURL)); err != nil {
		log.Fatal(err)
	}
}
