package monitoring_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
	"github.com/beampubsub/beampubsub/residue"
)

// story is a relay, its broker, and the Prometheus that watches it.
type story struct {
	t       *testing.T
	ps      *pubsubtest.Kit
	relay   *testbinary.Process
	addr    string
	prom    *prometheus
	queries map[string]string
	sent    int
}

func TestDashboardAndAlertsFollowARelayThroughAnOutage(t *testing.T) {
	program := tool(t, "prometheus")
	s := &story{t: t, queries: dashboardQueries(t)}
	maps.DeleteFunc(s.queries, func(_, query string) bool { return notOfARelay.MatchString(query) })
	s.ps = pubsubtest.New(t, pubsubtest.Topic("orders", "orders-sub"), pubsubtest.Topic("paid"), pubsubtest.Topic("dead"))
	s.relay = testbinary.Start(t, "relay", "--emulator", s.ps.Addr(), "--project", pubsubtest.Project,
		"--subscription", "orders-sub", "--topic", "paid", "--dead-letter-topic", "dead",
		"--timestamp-attribute", "time", "--id-attribute", "id", "--memory-budget", "4096",
		"--delivery-timeout", "2s", "--shutdown-timeout", "1s", "--restarts", "-1", "--metrics-addr", "127.0.0.1:0")
	s.addr = s.relay.AwaitStderr(`http://([\d.:]+)/metrics`)[1]
	s.prom = startPrometheus(t, program, s.addr)

	s.healthy()
	s.badMessages()
	s.publishesHang()
	s.networkIsSilent()
	s.stopped()
	s.checkDashboard()
	s.checkQuietAlerts()
}

func (s *story) healthy() {
	// The second scrape is what lets rate() see the messages that follow.
	s.prom.await(s.panel("Sources", "== 1"), s.panel("Sinks", "== 1"), s.panel("Messages", "== 0"), s.panel("Published", "== 0"))
	s.ps.Publish("orders", s.orders(100, time.Now())...)
	s.prom.await("beampubsub_source_messages_acked_total == 100", "beampubsub_sink_messages_published_total == 100",
		s.panel("Restarts", "== 0"), s.panel("Overruns", "== 0"), s.panel("Watermark", "> 0"))
	s.wantPage("/readyz", http.StatusOK, "ok")
	if active := s.prom.now("ALERTS"); len(active) > 0 {
		s.t.Errorf("a healthy relay has alerts: %v", active)
	}
}

func (s *story) badMessages() {
	s.ps.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.On("paid"),
		pubsubtest.Holding(func(m connector.Message) bool { return string(m.Data) == "poison" }))
	bad := s.orders(20, time.Now())
	bad[3].Data, bad[9].Data = []byte("poison"), []byte("poison")
	for _, m := range bad[15:] {
		m.Attributes["time"] = "yesterday"
	}
	s.ps.Publish("orders", slices.Concat(bad, bad[:1], s.orders(10, time.Now().Add(-time.Hour)))...)
	s.prom.await(
		`beampubsub_sink_messages_failed_total{reason="refused"} == 2`, "beampubsub_sink_messages_dead_lettered_total == 2",
		"beampubsub_source_timestamp_fallbacks_total == 5", "beampubsub_source_messages_duplicate_total == 1",
		"beampubsub_source_messages_late_total == 10", "beampubsub_source_messages_acked_total == 131",
		active("MessagesDeadLettered"), active("TimestampsUnusable"), active("MessagesLate"))
}

func (s *story) publishesHang() {
	hang := s.ps.Hang(pubsubtest.Publish, pubsubtest.On("paid"))
	defer hang.Heal()
	s.ps.Publish("orders", s.orders(50, time.Now())...)
	s.prom.await(s.panel("Sinks", "== 0"), active("SinkUnreachable"))
	// It must not pass for ready between attempts, nor at the start of one.
	for polls := time.Tick(20 * time.Millisecond); len(s.prom.now(active("JobRestarting"))) == 0 && !s.t.Failed(); <-polls {
		s.wantPage("/readyz", http.StatusServiceUnavailable, s.ps.Topic("paid"))
		if time.Since(s.prom.started) > 2*time.Minute {
			s.t.Fatal("the restarts raised no alert")
		}
	}
	s.wantPage("/healthz", http.StatusOK, "ok")
	hang.Heal()
	s.recovers()
}

func (s *story) networkIsSilent() {
	hang := s.ps.Hang(pubsubtest.Publish, pubsubtest.On("paid"))
	s.ps.Publish("orders", s.orders(50, time.Now())...)
	s.ps.Eventually("a publish in flight", func() bool { return hang.Hits() > 0 })
	silence := s.ps.Silence()
	s.prom.await(s.panel("Sources", "== 0"), s.panel("Overruns", "> 0"),
		active("SourceUnreachable"), active("ShutdownAbandoned"), active("AcksLost"))
	s.wantPage("/readyz", http.StatusServiceUnavailable, s.ps.Subscription("orders-sub"))

	var incidents []residue.Incident
	err := json.Unmarshal(s.wantPage("/residue", http.StatusOK, ""), &incidents)
	if !slices.ContainsFunc(incidents, func(i residue.Incident) bool {
		return i.Kind == residue.ShutdownAbandoned && i.Resource == s.ps.Subscription("orders-sub")
	}) {
		s.t.Errorf("/residue lacks the subscriber's abandoned close: %+v, %v", incidents, err)
	}

	hang.Heal()
	silence.Heal()
	s.ps.ExpireLeases()
	s.recovers()
	s.ps.EndStreams(codes.Unavailable)
	s.prom.await(s.panel("Reconnects and parks", "> 0"))
}

// recovers also shows that no gauge keeps a part of a failed attempt.
func (s *story) recovers() {
	s.ps.AwaitAcked("orders-sub")
	s.prom.await(s.panel("Sources", "== 1"), s.panel("Sinks", "== 1"), s.panel("Oldest held", "== 0"),
		s.panel("Held messages", "== 0"), s.panel("Held bytes", "== 0"), "sum(beampubsub_sink_budget_used_bytes) == 0",
		`beampubsub_sink_budget_limit_bytes{topic=~".*/paid"} == 4096`,
		`beampubsub_source_messages_received_total == beampubsub_source_messages_acked_total + beampubsub_source_messages_nacked_total
			+ beampubsub_source_messages_expired_total + beampubsub_source_ack_failures_total`,
		`absent(ALERTS{alertname=~".*Unreachable"})`)
	s.wantPage("/readyz", http.StatusOK, "ok")
}

func (s *story) stopped() {
	s.relay.Signal(syscall.SIGTERM)
	s.relay.Wait(time.Minute)
	s.prom.await(active("ProcessDown"))
}

// between is the range in which the highest value of a query must lie.
type between struct{ low, high float64 }

var (
	never = between{0, 0}
	some  = between{1e-9, 1e3}
)

var peaks = map[string]between{
	"Sources/A": {1, 1}, "Sinks/A": {1, 1}, "Oldest held/A": {1, 60}, "Watermark/A": {55, 300},
	"Restarts/A": {3, 20}, "Overruns/A": {1, 10}, "Unreported/A": never, "Uptime/A": {5, 300},

	"Messages/A": {10, 1e3}, "Messages/B": {10, 1e3},
	"Redeliveries to come/A": some, "Redeliveries to come/B": some, "Redeliveries to come/C": never,
	"Irregular messages/A": some, "Irregular messages/B": some, "Irregular messages/C": some, "Irregular messages/D": never,
	"Held messages/A": {50, 200}, "Held bytes/A": {500, 1e5},
	"Ages/A": {1, 60}, "Ages/B": {55, 300},
	"Receipt to ack/A": {1e-3, 30}, "Receipt to ack/B": {1e-3, 30},
	"Reconnects and parks/A": some, "Reconnects and parks/B": never, "Overdue bundles/A": never,

	"Published/A": {10, 1e3}, "Failed/A": some, "Failed/B": some, "Failed/C": never,
	"Batches in trouble/A": some, "Batches in trouble/B": some, "Batches in trouble/C": some,
	"Publish latency/A": {1e-3, 5}, "Publish latency/B": {1e-3, 5},
	"Messages a batch/A": {2, 101}, "Bytes a batch/A": {10, 1e5},
	"Back-pressure/A": {0.5, 1}, "Back-pressure/B": {0.1, 10},

	"Reachability/A": {1, 1}, "Reachability/B": {1, 1},
	"Abandoned closes/A": {1, 10}, "Abandoned closes/B": {0, 2}, "Unreported failures/A": never,
	"CPU/A": {1e-4, 8}, "Memory/A": {1e6, 2e9}, "Goroutines/A": {10, 1e3},
}

func (s *story) checkDashboard() {
	for name, query := range s.queries {
		want, ok := peaks[name]
		if got := s.prom.peak(query); !ok || math.IsNaN(got) || got < want.low || got > want.high {
			s.t.Errorf("%s peaked at %v, want %+v (listed: %v): %s", name, got, want, ok, query)
		}
	}
	if len(peaks) != len(s.queries) {
		s.t.Errorf("%d peaks are listed for %d queries", len(peaks), len(s.queries))
	}
}

// checkQuietAlerts covers the alerts whose cause is not in the story. Each must
// have stayed quiet, and not for want of data: with no threshold it is true.
func (s *story) checkQuietAlerts() {
	raised := []string{
		"MessagesDeadLettered", "TimestampsUnusable", "MessagesLate", "SinkUnreachable", "JobRestarting",
		"SourceUnreachable", "ShutdownAbandoned", "AcksLost", "ProcessDown",
	}
	threshold := regexp.MustCompile(`>=? [\d.]+`)
	for _, r := range alertRules(s.t) {
		name := strings.TrimPrefix(r.Alert, alertPrefix)
		if slices.Contains(raised, name) || notOfARelay.MatchString(r.Expr) {
			continue
		}
		// A scrape may catch an abandoned close in the instant before it returns.
		if name != "AbandonedCloseStuck" && s.prom.peak(active(name)) > 0 {
			s.t.Errorf("%s was raised without cause", r.Alert)
		}
		if math.IsNaN(s.prom.peak(threshold.ReplaceAllString(r.Expr, ">= 0"))) {
			s.t.Errorf("%s matches no series of the relay: %s", r.Alert, r.Expr)
		}
	}
}

// active selects an alert whose expression is true, whether or not it has yet
// been so for long enough to fire.
func active(name string) string { return fmt.Sprintf("ALERTS{alertname=%q}", alertPrefix+name) }

// panel compares the first query of a panel.
func (s *story) panel(title, comparison string) string {
	return "(" + s.queries[title+"/A"] + ") " + comparison
}

func (s *story) orders(n int, at time.Time) []connector.Message {
	orders := make([]connector.Message, n)
	for i := range orders {
		s.sent++
		orders[i] = connector.Message{Data: []byte("order"), Attributes: map[string]string{"id": fmt.Sprint(s.sent), "time": at.Format(time.RFC3339Nano)}}
	}
	return orders
}

func (s *story) wantPage(path string, status int, text string) []byte {
	s.t.Helper()
	response, err := http.Get("http://" + s.addr + path)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(body), text) {
		s.t.Errorf("%s: %s, %q, %v; want %d and %q", path, response.Status, body, err, status, text)
	}
	return body
}
