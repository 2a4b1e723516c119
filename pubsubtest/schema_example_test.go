package pubsubtest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

func ExampleAvroTopic() {
	const order = `{"type": "record", "name": "Order", "fields": [{"name": "cents", "type": "long"}]}`
	server, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.AvroTopic("orders", pubsubtest.JSON, order, "orders-in"))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	ctx := context.Background()
	fmt.Println(server.Send(ctx, "orders", pubsubtest.Text(`{"cents": 250}`)...))
	fmt.Println(server.Send(ctx, "orders", pubsubtest.Text(`{"cents": "many"}`)...))
	if messages, err := server.Receive(ctx, "orders-in", 1); err == nil {
		fmt.Println(messages[0].Attributes["googclient_schemaname"])
	}
	// Output:
	// <nil>
	// published 0 of 1 messages to "projects/test-project/topics/orders": rpc error: code = InvalidArgument desc = Invalid data in message: Message failed schema validation. (field "cents": "many" is not a valid long)
	// projects/test-project/schemas/orders
}

func ExampleProtoTopic() {
	const order = `syntax = "proto3"; message Order { int64 cents = 1; }`
	server, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.ProtoTopic("orders", pubsubtest.JSON, order, "orders-in"))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	ctx := context.Background()
	withItem := pubsubtest.Text(`{"cents": 250, "item": "tea"}`)
	fmt.Println("accepted:", server.Send(ctx, "orders", withItem...) == nil)
	_, err = server.CommitSchema("orders", `syntax = "proto3"; message Order { int64 cents = 1; string item = 2; }`)
	fmt.Println("accepted:", err == nil && server.Send(ctx, "orders", withItem...) == nil)
	// Output:
	// accepted: false
	// accepted: true
}
