package source_test

import (
	"context"
	"fmt"
	"log"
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
	register.Function1x0(printMessage)
	register.Function1x0(printOrder)
	register.Function1x0(printFailure)
	register.Function1x1(dataOf)
	register.Function2x1(formatCount)
}

func printMessage(m connector.Message)      { fmt.Printf("%s\n", m.Data) }
func printOrder(o Order)                    { fmt.Println("an order of", o.Item) }
func printFailure(f connector.Failure)      { fmt.Printf("%s: %s\n", f.Reason, f.Message.Data) }
func dataOf(m connector.Message) string     { return string(m.Data) }
func formatCount(item string, n int) string { return fmt.Sprint(item, " ", n) }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// serve returns a broker with the payloads waiting in subscription "orders-sub".
func serve(payloads ...string) *pubsubtest.Server {
	ps, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("orders", "orders-sub"), pubsubtest.Topic("counts", "counts-sub"))
	check(err)
	check(ps.Send(context.Background(), "orders", pubsubtest.Text(payloads...)...))
	return ps
}

func ExampleRead() {
	ps := serve("tea", "milk")
	defer ps.Close()

	p, s := beam.NewPipelineWithRoot()
	messages := source.Read(s, ps.Subscription("orders-sub"), source.Connect(ps.Connection()), source.StopAfter(2))
	beam.ParDo0(s, printMessage, messages)
	check(pipelines.Run(context.Background(), p))
	// Output:
	// tea
	// milk
}

func ExampleRead_windows() {
	ps := serve("tea", "tea")
	defer ps.Close()

	p, s := beam.NewPipelineWithRoot()
	minutes := window.NewFixedWindows(time.Minute)
	messages := source.Read(s, ps.Subscription("orders-sub"), source.Connect(ps.Connection()), source.StopAfter(2))
	counts := stats.Count(s, beam.WindowInto(s, minutes, beam.ParDo(s, dataOf, messages)))
	sink.Write(s, ps.Topic("counts"), beam.ParDo(s, formatCount, counts), sink.Connect(ps.Connection()))
	check(pipelines.Run(context.Background(), p))

	rows, err := ps.Receive(context.Background(), "counts-sub", 1)
	check(err)
	fmt.Println(pubsubtest.Payloads(rows), ps.Stats("orders-sub").Acked, "acked")
	// Output: [tea 2] 2 acked
}

func ExampleDecodeJSON() {
	ps := serve(`{"item":"tea"}`, `{"item":`)
	defer ps.Close()

	p, s := beam.NewPipelineWithRoot()
	messages := source.Read(s, ps.Subscription("orders-sub"), source.Connect(ps.Connection()), source.StopAfter(2))
	orders, undecodable := source.DecodeJSON[Order](s, messages)
	beam.ParDo0(s, printOrder, orders)
	beam.ParDo0(s, printFailure, undecodable)
	check(pipelines.Run(context.Background(), p))
	// Output:
	// an order of tea
	// undecodable: {"item":
}

func ExampleSeekToTime() {
	ps := serve("stale")
	defer ps.Close()

	check(source.SeekToTime(context.Background(), ps.Connection(), ps.Subscription("orders-sub"), time.Now().Add(time.Second)))
	fmt.Println(ps.Stats("orders-sub").Backlog, "left")
	// Output: 0 left
}
