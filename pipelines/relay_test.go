package pipelines_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"testing"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func ExampleRelay() {
	ctx := context.Background()
	server, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("orders", "orders-in"), pubsubtest.Topic("shipping", "shipping-in"))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	_ = server.Send(ctx, "orders", pubsubtest.Text("one teapot")...)

	p, err := pipelines.Relay{
		Subscription: server.Subscription("orders-in"),
		Topic:        server.Topic("shipping"),
		Read:         []source.Option{source.Connect(server.Connection()), source.StopAfter(1)},
		Write:        []sink.Option{sink.Connect(server.Connection())},
	}.Pipeline()
	if err == nil {
		err = pipelines.Run(ctx, p)
	}
	if err != nil {
		fmt.Println(err)
		return
	}

	shipped, _ := server.Receive(ctx, "shipping-in", 1)
	fmt.Println(pubsubtest.Payloads(shipped))
	// Output: [one teapot]
}

func TestRelayReturnsAWrongNameAsAnError(t *testing.T) {
	p, err := pipelines.Relay{Subscription: "projects/p/subscriptions/orders-in", Topic: "shipping"}.Pipeline()
	if p != nil || err == nil || !strings.Contains(err.Error(), `"shipping" has no project`) {
		t.Errorf("got %v, %v", p, err)
	}
}
