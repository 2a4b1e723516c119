package sink_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

type Order struct {
	Customer string `json:"customer"`
	Item     string `json:"item"`
}

func init() {
	beam.RegisterType(reflect.TypeFor[Order]())
	register.Function1x2(byCustomer)
	register.Function1x0(printPublished)
	register.Function1x0(printFailure)
}

// byCustomer keeps each customer's orders in order.
func byCustomer(o Order) (connector.Message, error) {
	if o.Customer == "" {
		return connector.Message{}, errors.New("the order has no customer")
	}
	return connector.Message{Data: []byte(o.Item), OrderingKey: o.Customer}, nil
}

func printPublished(m connector.Message) { fmt.Printf("%s has an ID: %t\n", m.Data, m.ID != "") }

func printFailure(f connector.Failure) { fmt.Printf("%s: %s\n", f.Reason, f.Detail) }

func ExampleWrite() {
	ps := startPubSub()
	defer ps.Close()

	p, s := beam.NewPipelineWithRoot()
	orders := beam.Create(s, Order{Customer: "ada", Item: "tea"})
	sink.Write(s, ps.Topic("orders"), orders,
		sink.EncodeJSON(),
		sink.DeadLetterTopic(ps.Topic("dead")),
		sink.Connect(ps.Connection()))
	run(p)

	fmt.Printf("%s\n", receive(ps, "orders").Data)
	// Output: {"customer":"ada","item":"tea"}
}

func ExampleEncode() {
	ps := startPubSub()
	defer ps.Close()

	p, s := beam.NewPipelineWithRoot()
	orders := beam.Create(s, Order{Customer: "ada", Item: "tea"})
	sink.Write(s, ps.Topic("orders"), orders, sink.Encode(byCustomer), sink.Connect(ps.Connection()))
	run(p)

	m := receive(ps, "orders")
	fmt.Printf("%s for %s\n", m.Data, m.OrderingKey)
	// Output: tea for ada
}

func ExampleResult_Published() {
	ps := startPubSub()
	defer ps.Close()

	p, s := beam.NewPipelineWithRoot()
	written := sink.Write(s, ps.Topic("orders"), beam.Create(s, "tea"), sink.Connect(ps.Connection()))
	beam.ParDo0(s, printPublished, written.Published())
	run(p)
	// Output: tea has an ID: true
}

func ExampleResult_Failed() {
	ps := startPubSub()
	defer ps.Close()

	p, s := beam.NewPipelineWithRoot()
	written := sink.Write(s, ps.Topic("orders"), beam.Create(s, "tea", ""), sink.Connect(ps.Connection()))
	beam.ParDo0(s, printFailure, written.Failed())
	run(p)
	// Output: invalid: the message is empty: it needs data or at least one attribute
}

func ExampleWriteDeadLetters() {
	ps := startPubSub()
	defer ps.Close()

	p, s := beam.NewPipelineWithRoot()
	// In a job these would be the Failed output of a decode, or your own.
	failures := beam.Create(s, connector.Failure{
		Message: connector.Message{Data: []byte(`{"customer":`)},
		Reason:  connector.Undecodable,
		Detail:  "unexpected end of JSON input",
	})
	sink.WriteDeadLetters(s, ps.Topic("dead"), failures, sink.Connect(ps.Connection()))
	run(p)

	fmt.Println(receive(ps, "dead").Attributes["dead_letter_detail"])
	// Output: unexpected end of JSON input
}

func startPubSub() *pubsubtest.Server {
	ps, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("orders", "orders"), pubsubtest.Topic("dead", "dead"))
	if err != nil {
		log.Fatal(err)
	}
	return ps
}

func run(p *beam.Pipeline) {
	if err := pipelines.Run(context.Background(), p); err != nil {
		log.Fatal(err)
	}
}

func receive(ps *pubsubtest.Server, subscription string) connector.Message {
	messages, err := ps.Receive(context.Background(), subscription, 1)
	if err != nil {
		log.Fatal(err)
	}
	return messages[0]
}

func ExampleDecodeDeadLetter() {
	record := connector.Message{Data: []byte(`{"beampubsubDeadLetter":1,"reason":"refused","detail":"no such field","failedAt":"2026-03-01T12:00:05Z"}
{"order":17}`)}
	letter, err := sink.DecodeDeadLetter(record)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s was %s in %v\n", letter.Message.Data, letter.Reason, letter.FailedAt.Month())
	// Output: {"order":17} was refused in March
}
