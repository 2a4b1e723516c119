package monitoring_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/monitoring"
	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

// wantPage fails the test unless path has that status and holds those texts.
func wantPage(t *testing.T, path string, status int, texts ...string) string {
	t.Helper()
	response := httptest.NewRecorder()
	monitoring.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	body := response.Body.String()
	if response.Code != status {
		t.Errorf("%s: status %d, want %d: %s", path, response.Code, status, body)
	}
	for _, text := range texts {
		if !strings.Contains(body, text) {
			t.Errorf("%s lacks %q:\n%s", path, text, body)
		}
	}
	return body
}

func TestTheFirstScrapeHasTheResidueAtZero(t *testing.T) {
	wantPage(t, "/metrics", http.StatusOK,
		"\nbeampubsub_publisher_shutdowns_abandoned_total 0\n",
		"\nbeampubsub_dead_letter_publisher_shutdowns_abandoned_total 0\n",
		"\nbeampubsub_subscriber_shutdowns_abandoned_total 0\n",
		"\nbeampubsub_subscriber_failures_unreported_total 0\n",
		"\nbeampubsub_publisher_failures_unreported_total 0\n",
		"\nbeampubsub_dead_letter_publisher_failures_unreported_total 0\n",
		"\nbeampubsub_abandoned_shutdowns_running 0\n",
		"\nbeampubsub_restarts_total 0\n",
		"\ngo_goroutines ", "\nprocess_start_time_seconds ")
	wantPage(t, "/residue", http.StatusOK, "[]")
	wantPage(t, "/", http.StatusOK, `href="readyz"`)
	wantPage(t, "/status", http.StatusOK, `"problems": [`, `"reads": []`, `"steps": []`)
	wantPage(t, "/metric", http.StatusNotFound)
}

func TestAnOutageFailsReadinessButNotHealth(t *testing.T) {
	link := health.NewLink(health.SinkLink, "projects/p/topics/paid", connector.Connection{})
	defer link.Close()
	link.Down(errors.New("no answer\n\x1b[2J"))
	wantPage(t, "/readyz", http.StatusServiceUnavailable, `cannot reach topic "projects/p/topics/paid": "no answer\n\x1b[2J"`)
	wantPage(t, "/healthz", http.StatusOK)
	wantPage(t, "/metrics", http.StatusOK, `beampubsub_sink_connected{topic="projects/p/topics/paid"} 0`)
	link.Up()
	wantPage(t, "/readyz", http.StatusOK)
}

func TestResidueFollowsAnAbandonedCloseToItsEnd(t *testing.T) {
	t.Cleanup(residue.Reset)
	synctest.Test(t, func(t *testing.T) {
		want := func(ended bool, running string) {
			t.Helper()
			var got []residue.Incident
			if err := json.Unmarshal([]byte(wantPage(t, "/residue", http.StatusOK)), &got); err != nil {
				t.Fatal(err)
			}
			if len(got) != 1 || got[0].Resource != "paid" || got[0].Ended != ended {
				t.Errorf("incidents = %+v, want one of paid with Ended %v", got, ended)
			}
			wantPage(t, "/metrics", http.StatusOK,
				"\nbeampubsub_publisher_shutdowns_abandoned_total 1\n", "\nbeampubsub_abandoned_shutdowns_running "+running+"\n")
		}
		hung := make(chan struct{})
		closer := residue.Publisher.Watch("paid", &shutdown.Closer{Graceful: func(context.Context) error { <-hung; return nil }})
		if err := closer.CloseWithin(time.Second); !errors.Is(err, shutdown.ErrAbandoned) {
			t.Errorf("close: %v, want it abandoned", err)
		}
		want(false, "1")
		close(hung)
		synctest.Wait()
		want(true, "0")
	})
}

func TestARegistryAcceptsResourcesThatAppearLater(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(monitoring.Collector())
	metrics.ForSink("a \"topic\"\n\xff").Published.Inc()
	metrics.ForSource("projects/p/subscriptions/later").Received.Inc()
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
	wantPage(t, "/metrics", http.StatusOK, `beampubsub_sink_messages_published_total{topic="a \"topic\"\n`+"\uFFFD\"}")
}
