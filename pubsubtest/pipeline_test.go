package pubsubtest_test

import (
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestCopySurvivesFaults(t *testing.T) {
	ps := pubsubtest.New(t, pubsubtest.Topic("orders", "orders-in"), pubsubtest.Topic("paid", "paid-out"))
	ps.Publish("orders", pubsubtest.Text("tea", "milk")...)
	ps.Refuse(pubsubtest.Publish, codes.Unavailable, pubsubtest.On("paid"), pubsubtest.Times(3))

	p, s := beam.NewPipelineWithRoot()
	orders := source.Read(s, ps.Subscription("orders-in"), source.Connect(ps.Connection()), source.StopAfter(2))
	sink.Write(s, ps.Topic("paid"), orders, sink.Connect(ps.Connection())) // Your transforms go before this.
	if err := pipelines.Run(t.Context(), p); err != nil {
		t.Fatal(err)
	}

	ps.AwaitAcked("orders-in")
	if got := pubsubtest.Payloads(ps.Drain("paid-out")); len(got) != 2 {
		t.Errorf("published %q", got)
	}
}
