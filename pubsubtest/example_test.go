package pubsubtest_test

import (
	"context"
	"fmt"
	"log"

	"cloud.google.com/go/pubsub/v2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

func ExampleListen() {
	server, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("orders", "orders-in"))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	ctx := context.Background()
	if err := server.Send(ctx, "orders", pubsubtest.Text("tea", "milk")...); err != nil {
		fmt.Println(err)
	}
	messages, err := server.Receive(ctx, "orders-in", 2)
	fmt.Println(pubsubtest.Payloads(messages), err)
	// Output: [tea milk] <nil>
}

// Faults work on any client. Here Google's retries a refusal, and then a lost
// reply, which duplicates the message.
func ExampleServer_DropReply() {
	server, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("orders", "orders-in"))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	server.Refuse(pubsubtest.Publish, codes.Unavailable, pubsubtest.Times(1))
	server.DropReply(pubsubtest.Publish, pubsubtest.Times(1))

	ctx := context.Background()
	conn, err := grpc.NewClient(server.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		fmt.Println(err)
		return
	}
	client, err := pubsub.NewClient(ctx, pubsubtest.Project, option.WithGRPCConn(conn))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer client.Close()
	publisher := client.Publisher("orders")
	defer publisher.Stop()
	_, err = publisher.Publish(ctx, &pubsub.Message{Data: []byte("tea")}).Get(ctx)

	fmt.Println(err, server.Calls(pubsubtest.Publish), "calls,", server.Stats("orders-in").Backlog, "copies")
	// Output: <nil> 3 calls, 2 copies
}
