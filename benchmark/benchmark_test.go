package main

import (
	"encoding/xml"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/googleemulator"
	"github.com/beampubsub/beampubsub/internal/testkit/postgres"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestMain(m *testing.M) {
	if _, isChild := os.LookupEnv(roleVariable); isChild {
		main()
		return
	}
	m.Run()
}

func needLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the benchmark reads CPU time and memory from Linux")
	}
}

// A run fails unless its output is its input, so this needs no figure.
func TestEveryContenderCompletesEveryScenario(t *testing.T) {
	needLinux(t)
	built := programs{beampubsub: testbinary.Path(t)}
	if err := build(t.Context(), t.TempDir(), "benchmark/rival", &built.rival); err != nil {
		t.Fatal(err)
	}
	for _, s := range allScenarios() {
		t.Run(s.Name, func(t *testing.T) {
			if s.Flink && os.Getenv("BEAMPUBSUB_FLINK") == "" {
				t.Skip("set BEAMPUBSUB_FLINK=1 to start a Flink cluster for this")
			}
			t.Parallel()
			var out strings.Builder
			p, err := parsePlan([]string{"-scenarios", s.Name, "-scale", "0.002", "-repeats", "1"}, io.Discard)
			if p.built = built; err == nil {
				err = p.carryOut(t.Context(), &out, io.Discard)
			}
			missing := errors.Is(err, postgres.ErrNotInstalled) || err != nil && strings.Contains(err.Error(), googleemulator.ErrNotInstalled.Error())
			if missing && os.Getenv("CI") == "" {
				t.Skip(err)
			}
			if err != nil {
				t.Fatal(err)
			}
			for _, c := range s.contenders {
				if !strings.Contains(out.String(), "| "+contenderTitles[c]+" |") {
					t.Errorf("no row for %s in:\n%s", c, &out)
				}
			}
		})
	}
}

func TestAContenderThatQuitsFailsTheRun(t *testing.T) {
	needLinux(t)
	err := benchmark(t.Context(), []string{"-scenarios", "small", "-binary", "true"}, io.Discard, io.Discard)
	if err == nil || !strings.Contains(err.Error(), "0 of 1000000 messages were acked") {
		t.Errorf("got %v", err)
	}
}

func TestAnIncompleteRunIsRefused(t *testing.T) {
	small, large, count := scenario{Messages: distinct, Bytes: 8}, scenario{Messages: 21 * distinct}, scenario{Messages: distinct, Window: time.Second, Keys: 1}
	whole, err := small.inputs()
	if err != nil {
		t.Fatal(err)
	}
	priced := scenario{Messages: distinct, Step: job.JSON}
	unpriced, err := priced.inputs()
	if err != nil {
		t.Fatal(err)
	}
	changed := slices.Clone(whole)
	changed[7].Attributes = nil
	for _, c := range []struct {
		name   string
		s      scenario
		acks   int
		output []connector.Message
		want   string
	}{
		{"whole", small, distinct, whole, ""},
		{"unacked", small, distinct - 1, whole, "999 of 1000 messages were acked"},
		{"lost", small, distinct, whole[1:], "the output has 999 messages"},
		{"changed", small, distinct, changed, "0 exact copies of message 7"},
		{"relayed without the step", priced, distinct, unpriced, "0 exact copies of message 0"},
		{"lost from a large backlog", large, large.Messages, whole, "the output has 1000 messages"},
		{"miscounted", count, distinct, pubsubtest.Text(`{"key":"region-0","count":999}`), "add up to 999"},
		{"counted in parts and versions", count, distinct, pubsubtest.Text(
			`{"key":"region-0","count":900,"windowPart":"a","windowVersion":2}`, `{"key":"region-0","count":800,"windowPart":"a","windowVersion":1}`,
			`{"key":"region-0","count":100,"windowPart":"b"}`, `{"key":"region-0","count":100,"windowPart":"b"}`), ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			srv, err := newServer(c.s)
			if err != nil {
				t.Fatal(err)
			}
			defer srv.Close()
			if err := srv.prepare(t.Context()); err != nil {
				t.Fatal(err)
			}
			_, err = srv.Receive(t.Context(), job.InputSubscription, c.acks)
			if err := errors.Join(err, srv.Publish(t.Context(), job.OutputTopic, c.output...)); err != nil {
				t.Fatal(err)
			}
			if err := srv.verify(); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestAWrongTableIsRefused(t *testing.T) {
	database, err := startDatabase(t.Context())
	if errors.Is(err, postgres.ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer database.Close()
	s, table := scenario{Messages: distinct, Bytes: 8, Database: database.URL()}, job.Table{URL: database.URL()}
	whole, err := s.inputs()
	if err := errors.Join(err, table.Setup(t.Context())); err != nil {
		t.Fatal(err)
	}
	defer table.Close()
	for i := range whole {
		whole[i].ID = whole[i].Attributes[idAttribute]
	}
	for _, step := range []struct {
		add  []connector.Message
		want string
	}{{whole[1:], "0 exact copies of message 0"}, {whole, ""}, {pubsubtest.Text("stray"), "the output has 1001 messages"}} {
		if _, err := table.Call(t.Context(), step.add); err != nil {
			t.Fatal(err)
		}
		err := (&server{scenario: s, templates: whole}).verifyTable(t.Context())
		if (err == nil) != (step.want == "") || err != nil && !strings.Contains(err.Error(), step.want) {
			t.Errorf("got %v, want %q", err, step.want)
		}
	}
}

func TestWrongFlagsAreExplained(t *testing.T) {
	for args, want := range map[string]string{
		"-scenarios smal":                   `no scenario "smal": choose from small,`,
		"-contenders java":                  `no contender "java"`,
		"-scenarios count -contenders bare": "none of these contenders",
		"-scale NaN":                        "-scale must be",
		"-repeats 0":                        "-repeats must be",
		"-write -scenarios small":           "cannot go with",
		"-write -scale 0.1":                 "cannot go with -scale",
		"small":                             "pick scenarios with -scenarios",
	} {
		if _, err := parsePlan(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	var w stopwatch
	for lap := range time.Duration(200) {
		w.laps = append(w.laps, 200-lap)
	}
	if p50, p99 := w.percentile(50), w.percentile(99); p50 != 100 || p99 != 198 {
		t.Errorf("got %d and %d of 1 to 200", p50, p99)
	}
}

func TestFiguresReplaceTheMarkedPartOfEachPage(t *testing.T) {
	r := results{scenarios: allScenarios(), samples: map[pairing][]sample{}}
	for _, s := range r.scenarios {
		for _, factor := range []float64{2, 1, 0.5} {
			r.add(s.Name, ours, sample{microsEach: 5 * factor, perSecond: 123_456, peakMiB: 120, p99: 2})
			r.add(s.Name, google, sample{microsEach: 25, perSecond: 50_000, peakMiB: 200, p99: 12})
			r.add(s.Name, googleShared, sample{microsEach: 30, perSecond: 40_000, peakMiB: 150})
		}
	}
	root := t.TempDir()
	page := []byte("above\n" + beginMarker + "stale\n" + endMarker + "\nbelow\n")
	err := errors.Join(os.Mkdir(filepath.Join(root, "docs"), 0o755), os.WriteFile(filepath.Join(root, "README.md"), page, 0o644),
		os.WriteFile(filepath.Join(root, "docs", "performance.md"), append(page, callsMarker+"stale\n"+endMarker...), 0o644), r.writeDocs(root))
	if err != nil {
		t.Fatal(err)
	}
	for name, wants := range map[string][]string{
		"README.md":            {"above\n", "20% of the CPU", "2.5 times", "80% of its peak memory", "\nbelow\n"},
		"docs/performance.md":  {"| 5.00 (2.50–10.0) | 123,000 (", "peak memory, MiB | 120 | 0.80 |", "batches of 500 | 5.00 | 0.20 | 2.47 |"},
		"docs/performance.svg": {">123,000<"},
	} {
		text, _ := os.ReadFile(filepath.Join(root, name))
		for _, want := range wants {
			if !strings.Contains(string(text), want) || strings.Contains(string(text), "stale") {
				t.Errorf("%s should have %q, and nothing stale:\n%s", name, want, text)
			}
		}
	}
	if err := xml.Unmarshal([]byte(r.chart()), new(struct{})); err != nil {
		t.Errorf("the chart is not XML: %v", err)
	}
	if err := replaceMarked(filepath.Join(root, "docs", "performance.svg"), beginMarker, ""); err == nil {
		t.Error("a page without markers was accepted")
	}
}

func TestTheCallsAreWrittenWithoutTheRest(t *testing.T) {
	p, err := parsePlan([]string{"-write", "-scenarios", callScenarios}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	r := results{scenarios: p.scenarios, samples: map[pairing][]sample{}}
	r.add("postgres", ours, sample{microsEach: 7})
	root, kept := t.TempDir(), beginMarker+"kept\n"+endMarker
	page := filepath.Join(root, "docs", "performance.md")
	err = errors.Join(os.Mkdir(filepath.Dir(page), 0o755), os.WriteFile(page, []byte(kept+callsMarker+endMarker), 0o644), r.writeDocs(root))
	if text, _ := os.ReadFile(page); err != nil || !strings.HasPrefix(string(text), kept) || !strings.Contains(string(text), "| 7.00 |") {
		t.Errorf("got %v, and:\n%s", err, text)
	}
}

func TestEveryBarOfTheChartIsMeasured(t *testing.T) {
	for _, p := range panels {
		if len(p.bars()) == 0 {
			t.Errorf("%q draws %s, which the benchmark does not run", p.title, p.scenario)
		}
	}
}
