package main

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestADeployBetweenOrdersAndTheirPaymentsPartsNone(t *testing.T) {
	ps := pubsubtest.New(t, pubsubtest.Topic("invoices", "invoices-join"), pubsubtest.Topic("payments", "payments-join"),
		pubsubtest.Topic("balances", "balances-sub"), pubsubtest.Topic("dead"))
	var amounts, want []string
	for order := range 20 {
		amounts = append(amounts, fmt.Sprintf(`{"order":"%02d","orderedAt":%q,"cents":100}`, order, time.Now().Format(time.RFC3339)))
		want = append(want, fmt.Sprintf(`{"order":"%02d","dueCents":100,"paidCents":100}`, order))
	}

	ps.Publish("invoices", pubsubtest.Text(amounts...)...)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- pipelines.Run(ctx, newPipeline(ps.Connection(), pubsubtest.Project)) }()
	ps.Eventually("the orders are held", func() bool { return ps.Stats("invoices-join").Extended >= 20 })
	stop()
	if err := <-stopped; err != nil {
		t.Fatal(err)
	}

	// This run ends once it has read all there is, which closes the window at once.
	ps.Publish("payments", pubsubtest.Text(amounts...)...)
	if err := pipelines.Run(t.Context(), newPipeline(ps.Connection(), pubsubtest.Project, source.StopAfter(20))); err != nil {
		t.Fatal(err)
	}
	if got := slices.Sorted(slices.Values(pubsubtest.Payloads(ps.Drain("balances-sub")))); !slices.Equal(got, want) {
		t.Errorf("published %q, want %q", got, want)
	}
	if orders, payments := ps.Stats("invoices-join"), ps.Stats("payments-join"); orders.Backlog+payments.Backlog != 0 {
		t.Errorf("not all are acked: %+v, %+v", orders, payments)
	}
}
