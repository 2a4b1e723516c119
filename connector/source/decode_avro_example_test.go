package source_test

import (
	"context"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

type Refund struct {
	Cents    int64  `avro:"cents"`
	Currency string `avro:"currency"`
}

func init() {
	beam.RegisterType(reflect.TypeFor[Refund]())
	register.Function1x0(printRefund)
}

func printRefund(r Refund) { fmt.Println(r.Cents, r.Currency) }

func ExampleDecodeAvro() {
	ps, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.AvroTopic("refunds", pubsubtest.JSON,
		`{"type": "record", "name": "Refund", "fields": [{"name": "cents", "type": "long"}]}`, "refunds-sub"))
	check(err)
	defer ps.Close()
	check(ps.Send(context.Background(), "refunds", pubsubtest.Text(`{"cents": 250}`)...))

	// The message above was written before this revision, and so takes its default.
	_, err = ps.CommitSchema("refunds", `{"type": "record", "name": "Refund", "fields": [
		{"name": "cents", "type": "long"}, {"name": "currency", "type": "string", "default": "EUR"}]}`)
	check(err)

	p, s := beam.NewPipelineWithRoot()
	messages := source.Read(s, ps.Subscription("refunds-sub"), source.Connect(ps.Connection()), source.StopAfter(1))
	refunds, _ := source.DecodeAvro[Refund](s, messages)
	beam.ParDo0(s, printRefund, refunds)
	check(pipelines.Run(context.Background(), p))
	// Output: 250 EUR
}
