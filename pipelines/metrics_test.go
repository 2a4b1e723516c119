package pipelines_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/monitoring"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestServeMetricsMovesOffATakenPortAndOutlivesItsJobs(t *testing.T) {
	// The broker's own port stands for one that another worker has taken.
	ps := pubsubtest.New(t, pubsubtest.Topic("scraped"))
	for range 2 {
		p, s := beam.NewPipelineWithRoot()
		sink.Write(s, ps.Topic("scraped"), beam.Create(s, "a", "b", "c"), sink.Connect(ps.Connection()))
		if err := pipelines.Run(t.Context(), p, pipelines.ServeMetrics(ps.Addr())); err != nil {
			t.Fatal(err)
		}
	}
	// Serve never moves, so it can only return a listener that Run opened.
	addr, err := monitoring.Serve(ps.Addr())
	if err != nil {
		t.Fatal(err)
	}
	want := fmt.Sprintf("beampubsub_sink_messages_published_total{topic=%q} 6\n", ps.Topic("scraped"))
	if page := scrapeMetrics(t, addr); !strings.Contains(page, want) {
		t.Errorf("/metrics lacks %q:\n%s", want, page)
	}
}

func scrapeMetrics(t *testing.T, addr net.Addr) string {
	response, err := http.Get("http://" + addr.String() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestServeMetricsRefusesAMalformedAddress(t *testing.T) {
	err := pipelines.Run(t.Context(), beam.NewPipeline(), pipelines.ServeMetrics("9464"))
	if err == nil || !strings.Contains(err.Error(), `pipelines.ServeMetrics: metrics address "9464" is not HOST:PORT`) {
		t.Errorf("error = %v", err)
	}
}

func ExampleServeMetrics() {
	p, s := beam.NewPipelineWithRoot()
	sink.Write(s, "projects/shop/topics/greetings", beam.Create(s, "hello"))
	if err := pipelines.Run(context.Background(), p, pipelines.ServeMetrics(":9464")); err != nil {
		log.Fatal(err)
	}
}
