package flink

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

const withCheckpoints = `[{"key":"execution.checkpointing.dir","value":"file:///c"}]`

// serve answers each path, or path and the name of its first parameter, with a fixed text.
func serve(t *testing.T, answers map[string]string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, _, _ := strings.Cut(r.URL.RequestURI(), "=")
		answer, ok := answers[key]
		if !ok {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, answer)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func jobOn(t *testing.T, answers map[string]string) *Handle {
	t.Helper()
	answers["/jobmanager/config"] = withCheckpoints
	answers["/jobs/overview"] = `{"jobs":[{"jid":"other","name":"theirs"},{"jid":"j","name":"ours"}]}`
	cluster, err := Connect(t.Context(), serve(t, answers))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	job, err := cluster.Find(t.Context(), "ours")
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func TestConnectRefusesWithTheFix(t *testing.T) {
	for want, answers := range map[string]map[string]string{
		"set execution.checkpointing.dir": {"/jobmanager/config": `[{"key":"rest.port","value":"8081"}]`},
		"Flink.RESTURL":                   {},
	} {
		address := strings.Replace(serve(t, answers), "//", "//user:secret@", 1)
		if _, err := Connect(t.Context(), address); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want an error with %q and no password", err, want)
		}
	}
}

func TestReachedNeedsEverySubtask(t *testing.T) {
	for aggregate, want := range map[string]bool{
		`"min":1000,"sum":3000,"avg":1500`: true,
		`"min":999,"sum":3000,"avg":1500`:  false,
		`"min":1000,"sum":1000,"avg":1000`: false, // One of the two has not reported.
	} {
		job := jobOn(t, map[string]string{
			"/jobs/j":                                 `{"vertices":[{"id":"v","parallelism":2}]}`,
			"/jobs/j/vertices/v/subtasks/metrics":     `[{"id":"numRecordsIn"},{"id":"read.currentOutputWatermark"}]`,
			"/jobs/j/vertices/v/subtasks/metrics?agg": `[{"id":"read.currentOutputWatermark",` + aggregate + `}]`,
		})
		if got, err := job.Reached(t.Context(), time.UnixMilli(1000)); got != want || err != nil {
			t.Errorf("%s: got %v, %v; want %v", aggregate, got, err, want)
		}
	}
}

func TestFailedDrainGivesTheRootCause(t *testing.T) {
	job := jobOn(t, map[string]string{
		"/jobs/j/stop": `{"request-id":"r"}`,
		"/jobs/j/savepoints/r": `{"status":{"id":"COMPLETED"},"operation":{"failure-cause":{"stack-trace":
			"Outer: wrapped\n\tat a\nCaused by: Inner: not all tasks are running\n\tat b"}}}`,
	})
	if _, err := job.Stop(t.Context(), true, "file:///c"); err == nil || err.Error() != "Inner: not all tasks are running" {
		t.Errorf("got %v, want the innermost cause", err)
	}
}

func TestCancelThatIsNotConfirmedIsAnError(t *testing.T) {
	job := jobOn(t, map[string]string{"/jobs/j/status": `{"status":"CANCELLING"}`, "/jobs/j?mode": `{}`})
	ctx, cancel := context.WithTimeout(t.Context(), 3*pollInterval/2)
	defer cancel()
	if state, err := job.Cancel(ctx); err == nil || state.Ended() {
		t.Errorf("got %q, %v; want an error", state, err)
	}
}
