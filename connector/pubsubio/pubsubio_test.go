package pubsubio_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	beams "github.com/apache/beam/sdks/v2/go/pkg/beam/io/pubsubio"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/pubsubio"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// This stops compiling if Beam's options change.
var _ = pubsubio.ReadOptions(beams.ReadOptions{})

func Example() {
	ps, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("orders", "orders-sub"), pubsubtest.Topic("copies", "copies-sub"))
	if err != nil {
		log.Panic(err)
	}
	defer ps.Close()
	os.Setenv("PUBSUB_EMULATOR_HOST", ps.Addr())
	defer os.Unsetenv("PUBSUB_EMULATOR_HOST")

	p, s := beam.NewPipelineWithRoot()
	payloads := pubsubio.Read(s, pubsubtest.Project, pubsubio.ReadOptions{Subscription: "orders-sub"})
	pubsubio.Write(s, pubsubtest.Project, "copies", payloads)

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		_ = ps.Send(ctx, "orders", pubsubtest.Text("tea")...)
		copies, _ := ps.Receive(ctx, "copies-sub", 1)
		fmt.Println(pubsubtest.Payloads(copies))
	}()
	fmt.Println(pipelines.Run(ctx, p))
	// Output:
	// [tea]
	// <nil>
}

func TestAttributesKeysAndTheIDAttributeCarryOver(t *testing.T) {
	ps := pubsubtest.New(t, pubsubtest.Topic("orders", "orders-sub"), pubsubtest.Topic("copies", "copies-sub"))
	t.Setenv("PUBSUB_EMULATOR_HOST", ps.Addr())
	m := connector.Message{Data: []byte("tea"), Attributes: map[string]string{"id": "1"}, OrderingKey: "k"}
	ps.Publish("orders", m, m)

	p, s := beam.NewPipelineWithRoot()
	pubsubio.Write(s, pubsubtest.Project, "copies", pubsubio.Read(s, pubsubtest.Project, pubsubio.ReadOptions{Subscription: "orders-sub", IDAttribute: "id", WithAttributes: true}))
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- pipelines.Run(ctx, p) }()
	ps.AwaitAcked("orders-sub")
	stop()
	err, copies := <-done, ps.Drain("copies-sub")
	if err != nil || len(copies) != 1 || copies[0].Attributes["id"] != "1" || copies[0].OrderingKey != "k" {
		t.Errorf("got %+v, %v", copies, err)
	}
}
