package main

import (
	"context"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

const (
	order  = `{"id":"a","sku":"TEA-1","quantity":2}`
	priced = `{"id":"a","product":"Green tea","totalCents":900}`
)

// start runs the pipeline on a broker of its own until the test ends.
func start(t *testing.T) (*pubsubtest.Kit, *catalogue) {
	t.Parallel()
	service := startCatalogue()
	t.Cleanup(service.Close)
	ps := pubsubtest.New(t, pubsubtest.Topic("orders", "orders-enrich"), pubsubtest.Topic("priced", "priced-sub"), pubsubtest.Topic("dead", "dead-sub"))
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- pipelines.Run(ctx, newPipeline(ps.Connection(), pubsubtest.Project, service.URL)) }()
	t.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	return ps, service
}

func TestGoodOrdersArePricedAndBadOnesDeadLettered(t *testing.T) {
	ps, _ := start(t)
	bad := []string{`not JSON`, `{"id":"b","sku":"CUP-9","quantity":1}`, `{"id":"c","sku":"POT-2"}`}
	ps.Publish("orders", pubsubtest.Text(bad...)...)
	ps.Publish("orders", connector.Message{Data: []byte(order), Attributes: map[string]string{"region": "eu"}})
	ps.AwaitAcked("orders-enrich")

	if got := ps.Drain("priced-sub"); len(got) != 1 || string(got[0].Data) != priced || got[0].Attributes["region"] != "eu" {
		t.Errorf("published %+v, want %q with its attribute", got, priced)
	}
	records := pubsubtest.Payloads(ps.Drain("dead-sub"))
	for _, cause := range []string{"invalid character", "catalogue", "quantity 0"} {
		if len(records) != len(bad) || !strings.Contains(strings.Join(records, "\n"), cause) {
			t.Errorf("dead letters %q, want %d and one that says %q", records, len(bad), cause)
		}
	}
}

func TestOrdersWaitForACatalogueThatIsDown(t *testing.T) {
	const orders = 100
	ps, service := start(t)
	service.down.Store(true)
	ps.Publish("orders", pubsubtest.Text(slices.Repeat([]string{order}, orders)...)...)
	ps.Eventually("some retries", func() bool { return service.requests.Load() >= orders+10 })

	service.down.Store(false)
	ps.AwaitAcked("orders-enrich")
	if got, dead := ps.Drain("priced-sub"), ps.Drain("dead-sub"); len(got) != orders || len(dead) > 0 {
		t.Errorf("%d orders were priced, and %d dead-lettered", len(got), len(dead))
	}
}

func TestAnOutageDelaysAnOrderAndDoesNotDeadLetterIt(t *testing.T) {
	ps, _ := start(t)
	outage := ps.Refuse(pubsubtest.Publish, codes.Unavailable, pubsubtest.On("priced"))
	ps.Publish("orders", pubsubtest.Text(order)...)
	ps.Eventually("some retries", func() bool { return outage.Hits() >= 4 })
	if ps.Stats("orders-enrich").Backlog != 1 {
		t.Error("the order was acked before it was published")
	}

	outage.Heal()
	ps.AwaitAcked("orders-enrich")
	if got := pubsubtest.Payloads(ps.Drain("priced-sub")); !slices.Equal(got, []string{priced}) {
		t.Errorf("published %q, want %q", got, priced)
	}
	if dead := ps.Drain("dead-sub"); len(dead) > 0 {
		t.Errorf("dead letters: %q", pubsubtest.Payloads(dead))
	}
}
