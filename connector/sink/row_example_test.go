package sink_test

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() {
	register.Function1x1(pageOf)
	register.Function5x0(upsertViews)
}

func pageOf(m connector.Message) string { return string(m.Data) }

// upsertViews stands for a write to a database, whose key is the page, the window and the part.
func upsertViews(ctx context.Context, pane beam.PaneInfo, w beam.Window, page string, views int) {
	row, _ := sink.RowOf(ctx, w, pane)
	fmt.Println(page, row.WindowStart.Format(time.TimeOnly), row.Part != "", row.Version > 0, views)
}

func ExampleRowOf() {
	server, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("views", "views-in"))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer server.Close()
	_ = server.SendAt("views", time.Date(2024, 5, 1, 12, 0, 30, 0, time.UTC), pubsubtest.Text("home", "home")...)

	p, s := beam.NewPipelineWithRoot()
	views := source.Read(s, server.Subscription("views-in"), source.Connect(server.Connection()), source.StopAfter(2))
	pages := beam.WindowInto(s, window.NewFixedWindows(time.Minute), beam.ParDo(s, pageOf, views))
	beam.ParDo0(s, upsertViews, stats.Count(s, pages))
	if err := pipelines.Run(context.Background(), p); err != nil {
		fmt.Println(err)
	}
	// Output: home 12:00:00 true true 2
}
