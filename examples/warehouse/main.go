// Warehouse adds up each store's orders by the minute, and keeps the totals in
// PostgreSQL. They stay right through crashes, outages and late orders, and a row
// that the database refuses goes to a dead-letter topic. examples/README.md shows how to run it.
package main

import (
	"cmp"
	"context"
	"errors"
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

	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
)

// Order is what producers publish, with its time in the attribute "time".
type Order struct {
	Store string `json:"store"`
	Cents int64  `json:"cents"`
}

// concurrency gives each batch a connection: pgx's pool has at least four by default.
const concurrency = 4

// Workers find types and functions by name.
func init() {
	beam.RegisterType(reflect.TypeFor[Order]())
	beam.RegisterType(reflect.TypeFor[Row]())
	beam.RegisterType(reflect.TypeFor[Table]())
	register.Function1x2(byStore)
	register.Function5x2(toRow)
}

func byStore(order Order) (string, int64) { return order.Store, order.Cents }

func toRow(ctx context.Context, pane beam.PaneInfo, w beam.Window, store string, cents int64) (Row, error) {
	id, ok := sink.RowOf(ctx, w, pane)
	if !ok {
		return Row{}, errors.New("rows have no parts here: run on Prism, or on Flink with exact results")
	}
	return Row{Store: store, Minute: id.WindowStart, Part: id.Part, Version: id.Version, Cents: cents}, nil
}

func newPipeline(project, databaseURL string) *beam.Pipeline {
	var (
		orders  = "projects/" + project + "/subscriptions/orders-warehouse"
		dead    = "projects/" + project + "/topics/dead"
		minutes = window.NewFixedWindows(time.Minute)
	)
	p, s := beam.NewPipelineWithRoot()
	messages := source.Read(s, orders, source.TimestampAttribute("time"), source.WatermarkDelay(5*time.Second))

	decoded, undecodable := source.DecodeJSON[Order](s, messages)
	sink.WriteDeadLetters(s, dead, undecodable)

	totals := stats.SumPerKey(s, beam.WindowInto(s, minutes, beam.ParDo(s, byStore, decoded)))
	_, refused := process.MapBatchWith(s, &Table{URL: databaseURL}, beam.ParDo(s, toRow, totals), process.Concurrency(concurrency))
	sink.WriteDeadLetters(s, dead, refused)
	return p
}

func main() {
	databaseURL := flag.String("database", "", "PostgreSQL's URL; it travels with the job, so give workers the password in PGPASSWORD")
	flag.Parse()
	beam.Init()
	project := cmp.Or(*gcpopts.Project, os.Getenv("GOOGLE_CLOUD_PROJECT"))
	if project == "" || *databaseURL == "" {
		log.Fatal("set --database, and --project or GOOGLE_CLOUD_PROJECT")
	}
	if err := beamx.Run(context.Background(), newPipeline(project, *databaseURL)); err != nil {
		log.Fatal(err)
	}
}
