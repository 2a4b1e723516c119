package pipelines_test

import (
	"context"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func ExampleWait() {
	p, s := beam.NewPipelineWithRoot()
	sink.Write(s, "projects/shop/topics/shipping", source.Read(s, "projects/shop/subscriptions/orders-in"))
	if err := pipelines.Run(context.Background(), p, pipelines.Wait(time.Minute)); err != nil {
		log.Fatal(err)
	}
}

func TestRunWaitsForEveryTopicAndSubscription(t *testing.T) {
	ps := pubsubtest.New(t, pubsubtest.Topic("from", "from-sub"), pubsubtest.Topic("onto", "onto-sub"))
	ps.Publish("from", pubsubtest.Text("a")...)
	ps.LeastRoles()
	run := func(subscription string, d time.Duration) error {
		p, s := beam.NewPipelineWithRoot()
		messages := source.Read(s, ps.Subscription(subscription), source.Connect(ps.Connection()), source.StopAfter(1))
		sink.Write(s, ps.Topic("onto"), messages, sink.Connect(ps.Connection()), sink.DeadLetterTopic(ps.Topic("late")))
		return pipelines.Run(t.Context(), p, pipelines.Wait(d))
	}
	done := make(chan error)
	go func() { done <- run("from-sub", time.Minute) }()
	b := broker.At(ps.Addr())
	ps.Eventually("several looks", func() bool { return b.Calls(broker.GetTopic) > 5 })
	if err := b.CreateTopic(ps.Topic("late")); err != nil {
		t.Fatal(err)
	}
	if err := <-done; err != nil || ps.Stats("onto-sub").Backlog != 1 {
		t.Errorf("got %v, with %+v", err, ps.Stats("onto-sub"))
	}
	if err := run("absent", time.Second); err == nil || !strings.Contains(err.Error(), "waited 1s (pipelines.Wait)") {
		t.Errorf("got %v", err)
	}
}
