// Revenue adds up each store's sales by the minute in which they happened. A
// sale is acknowledged only once the total that holds it is published, so a stop
// or a crash in an open minute changes no total. examples/README.md shows how to run it.
package main

import (
	"cmp"
	"context"
	"flag"
	"log"
	"os"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/gcpopts"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/x/beamx"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
)

// Sale is what producers publish, with its time in the attribute "time".
type Sale struct {
	Store string `json:"store"`
	Cents int64  `json:"cents"`
}

// Revenue is what this pipeline publishes. Sales that come late give their minute
// a further part, and a crash can repeat one: the attribute window_part tells which.
type Revenue struct {
	Store  string    `json:"store"`
	Minute time.Time `json:"minute"`
	Cents  int64     `json:"cents"`
}

// Workers find types and functions by name.
func init() {
	beam.RegisterType(reflect.TypeFor[Sale]())
	beam.RegisterType(reflect.TypeFor[Revenue]())
	register.Function1x2(byStore)
	register.Function3x1(toRevenue)
}

func byStore(sale Sale) (string, int64) { return sale.Store, sale.Cents }

func toRevenue(w beam.Window, store string, cents int64) Revenue {
	return Revenue{Store: store, Minute: w.(window.IntervalWindow).Start.ToTime().UTC(), Cents: cents}
}

func newPipeline(conn connector.Connection, project string, reading ...source.Option) *beam.Pipeline {
	var (
		sales   = "projects/" + project + "/subscriptions/sales-revenue"
		revenue = "projects/" + project + "/topics/revenue"
		dead    = "projects/" + project + "/topics/dead"
		minutes = window.NewFixedWindows(time.Minute)
	)
	p, s := beam.NewPipelineWithRoot()
	reading = append(reading, source.Connect(conn), source.TimestampAttribute("time"), source.WatermarkDelay(10*time.Second))
	messages := source.Read(s, sales, reading...)

	decoded, undecodable := source.DecodeJSON[Sale](s, messages)
	sink.WriteDeadLetters(s, dead, undecodable, sink.Connect(conn))

	byMinute := beam.WindowInto(s, minutes, beam.ParDo(s, byStore, decoded))
	totals := stats.SumPerKey(s, byMinute)
	sink.Write(s, revenue, beam.ParDo(s, toRevenue, totals), sink.Connect(conn), sink.EncodeJSON())
	return p
}

func main() {
	flag.Parse()
	beam.Init()
	project := cmp.Or(*gcpopts.Project, os.Getenv("GOOGLE_CLOUD_PROJECT"))
	if project == "" {
		log.Fatal("set --project or GOOGLE_CLOUD_PROJECT")
	}
	// The zero Connection is PUBSUB_EMULATOR_HOST if that is set, and otherwise Google Cloud.
	if err := beamx.Run(context.Background(), newPipeline(connector.Connection{}, project)); err != nil {
		log.Fatal(err)
	}
}
