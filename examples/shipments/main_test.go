package main

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

var (
	//go:embed purchase.avsc
	purchaseSchema string
	//go:embed shipment.avsc
	shipmentSchema string
)

const firstPurchaseSchema = `{"type": "record", "name": "Purchase", "namespace": "shop", "fields": [
	{"name": "id", "type": "long"}, {"name": "placed_at", "type": {"type": "long", "logicalType": "timestamp-millis"}}]}`

func TestPurchasesOfTwoRevisionsAreShipped(t *testing.T) {
	ps := pubsubtest.New(t,
		pubsubtest.AvroTopic("purchases", pubsubtest.JSON, firstPurchaseSchema, "purchases-ship"),
		pubsubtest.AvroTopic("shipments", pubsubtest.JSON, shipmentSchema, "shipments-sub"),
		pubsubtest.Topic("dead", "dead-sub"))
	ps.Publish("purchases", pubsubtest.Text(`{"id":1,"placed_at":0}`)...)
	if _, err := ps.CommitSchema("purchases", purchaseSchema); err != nil {
		t.Fatal(err)
	}
	ps.Publish("purchases", pubsubtest.Text(
		`{"id":2,"placed_at":0,"service":"EXPRESS","note":{"string":"ring twice"}}`,
		`{"id":3,"placed_at":0,"service":"PIGEON","note":null}`)...)

	if err := pipelines.Run(t.Context(), newPipeline(ps.Connection(), pubsubtest.Project, source.StopAfter(3))); err != nil {
		t.Fatal(err)
	}
	got := slices.Sorted(slices.Values(pubsubtest.Payloads(ps.Drain("shipments-sub"))))
	want := []string{
		`{"order_id":1,"service":"STANDARD","due":5,"note":null}`,
		`{"order_id":2,"service":"EXPRESS","due":1,"note":{"string":"ring twice"}}`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("published %q, want %q", got, want)
	}
	if dead := ps.Drain("dead-sub"); len(dead) != 1 || !strings.Contains(fmt.Sprint(string(dead[0].Data), dead[0].Attributes), "field service") {
		t.Errorf("want one dead letter that names the field, got %v", dead)
	}
}
