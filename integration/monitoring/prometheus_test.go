package monitoring_test

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
)

const scrapeInterval = 250 * time.Millisecond

// prometheus is a server on loopback that evaluates the rules as they are shipped.
type prometheus struct {
	t       *testing.T
	addr    string
	started time.Time
}

func startPrometheus(t *testing.T, program, target string) *prometheus {
	dir := t.TempDir()
	for name, content := range map[string][]byte{
		"alerts.yml": read(t, deployDir+"alerts.yml"),
		"prometheus.yml": fmt.Appendf(nil, `
global: {scrape_interval: %[1]v, evaluation_interval: %[1]v}
rule_files: [alerts.yml]
scrape_configs: [{job_name: relay, static_configs: [{targets: [%q]}]}]`, scrapeInterval, target),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	server := testbinary.StartCommand(t, exec.Command(program, "--web.listen-address=127.0.0.1:0",
		"--config.file="+filepath.Join(dir, "prometheus.yml"), "--storage.tsdb.path="+filepath.Join(dir, "data")))
	addr := server.AwaitStderr(`"Listening on".* address=(127\.0\.0\.1:\d+)`)[1]
	server.AwaitStderr("ready to receive web requests")
	return &prometheus{t, addr, time.Now()}
}

// get calls the query API. T is the kind of result that the path gives.
func get[T model.Vector | model.Matrix](p *prometheus, path string, parameters url.Values) T {
	p.t.Helper()
	response, err := http.Get("http://" + p.addr + "/api/v1/" + path + "?" + parameters.Encode())
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  struct{ Result T }
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Error != "" {
		p.t.Fatalf("%s: %v %s", parameters.Get("query"), err, reply.Error)
	}
	return reply.Data.Result
}

func (p *prometheus) now(query string) model.Vector {
	p.t.Helper()
	return get[model.Vector](p, "query", url.Values{"query": {query}})
}

// peak returns the highest value that a query has had, or NaN if it has had none.
func (p *prometheus) peak(query string) float64 {
	p.t.Helper()
	peak := math.NaN()
	for _, series := range get[model.Matrix](p, "query_range", url.Values{
		"query": {query}, "step": {"100ms"},
		"start": {p.started.Format(time.RFC3339Nano)}, "end": {time.Now().Format(time.RFC3339Nano)},
	}) {
		for _, sample := range series.Values {
			if value := float64(sample.Value); math.IsNaN(peak) || value > peak {
				peak = value
			}
		}
	}
	return peak
}

// await waits until each query in turn has a result.
func (p *prometheus) await(queries ...string) {
	p.t.Helper()
	scrapes := time.Tick(scrapeInterval)
	for _, query := range queries {
		for timeout := time.After(time.Minute); len(p.now(query)) == 0; {
			select {
			case <-scrapes:
			case <-timeout:
				p.t.Fatalf("%s never had a result; active alerts: %v", query, p.now("ALERTS"))
			}
		}
	}
}
