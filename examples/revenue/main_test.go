package main

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func sale(at, data string) connector.Message {
	return connector.Message{Data: []byte(data), Attributes: map[string]string{"time": "2024-05-01T" + at + "Z"}}
}

func brokerWithSales(t *testing.T) *pubsubtest.Kit {
	ps := pubsubtest.New(t, pubsubtest.Topic("sales", "sales-revenue"), pubsubtest.Topic("revenue", "revenue-sub"), pubsubtest.Topic("dead", "dead-sub"))
	ps.Publish("sales",
		sale("09:00:05", `{"store":"north","cents":100}`),
		sale("09:01:02", `{"store":"north","cents":7}`),
		sale("09:00:59", `{"store":"north","cents":20}`),
		sale("09:00:58", `{"store":"south","cents":500}`),
		sale("09:01:03", `not JSON`))
	return ps
}

// run stops the pipeline once it has read all there is. That closes its windows
// at once, so the test need not wait for the watermark.
func run(t *testing.T, ps *pubsubtest.Kit) error {
	return pipelines.Run(t.Context(), newPipeline(ps.Connection(), pubsubtest.Project, source.StopWhenIdle(time.Second)))
}

func wantTotals(t *testing.T, ps *pubsubtest.Kit) {
	t.Helper()
	if err := run(t, ps); err != nil {
		t.Fatal(err)
	}
	if backlog := ps.Stats("sales-revenue").Backlog; backlog != 0 {
		t.Errorf("%d sales are not acked", backlog)
	}
	got := slices.Sorted(slices.Values(pubsubtest.Payloads(ps.Drain("revenue-sub"))))
	want := []string{
		`{"store":"north","minute":"2024-05-01T09:00:00Z","cents":120}`,
		`{"store":"north","minute":"2024-05-01T09:01:00Z","cents":7}`,
		`{"store":"south","minute":"2024-05-01T09:00:00Z","cents":500}`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("published %q, want %q", got, want)
	}
}

func TestSalesAreAddedUpByStoreAndMinute(t *testing.T) {
	ps := brokerWithSales(t)
	wantTotals(t, ps)
	if dead := ps.Drain("dead-sub"); len(dead) != 1 {
		t.Errorf("%d dead letters, want 1", len(dead))
	}
}

func TestSalesSurviveAJobThatDiesWithItsWindows(t *testing.T) {
	ps := brokerWithSales(t)
	// Only calls that hold a total are refused, so the job gets past its start.
	holdsTotal := pubsubtest.Holding(func(connector.Message) bool { return true })
	denied := ps.Refuse(pubsubtest.Publish, codes.PermissionDenied, pubsubtest.On("revenue"), holdsTotal)
	if err := run(t, ps); err == nil {
		t.Fatal("the job did not fail")
	}
	if backlog := ps.Stats("sales-revenue").Backlog; backlog != 5 {
		t.Errorf("%d of 5 sales are left, and no total was published", backlog)
	}

	denied.Heal()
	wantTotals(t, ps)
}
