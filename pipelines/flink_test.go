package pipelines

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/flink"
)

// The tests that need a cluster are in integration/flink.

func TestFlinkValidate(t *testing.T) {
	const endpoint = "jobs:8099"
	for want, f := range map[string]Flink{
		"job endpoint":        {JobEndpoint: "jobs"},
		"worker pool":         {JobEndpoint: endpoint, WorkerPool: ":50000"},
		"REST API":            {JobEndpoint: endpoint, RESTURL: "flink:8081"},
		"parallelism":         {JobEndpoint: endpoint, Parallelism: -1},
		"checkpoint interval": {JobEndpoint: endpoint, CheckpointInterval: -time.Second},
	} {
		if err := f.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error about the %s", f, err, want)
		}
	}
	if err := (Flink{JobEndpoint: endpoint}).Validate(); err != nil {
		t.Error(err)
	}
}

func TestFlinkRESTAddressWorksFromTheSubmitter(t *testing.T) {
	for master, want := range map[string]string{
		"flink:9000":         "http://flink:9000",
		"flink":              "http://flink:8081",
		"https://flink:8443": "https://flink:8443",
		"localhost:8081":     "http://jobs:8081",
		"127.0.0.1:1":        "http://jobs:1",
		"[auto]":             "",
		"[local]":            "",
		"":                   "",
	} {
		if got, err := restURL(master, "jobs:8099"); got != want || (err == nil) != (want != "") {
			t.Errorf("restURL(%q) = %q, %v; want %q", master, got, err, want)
		}
	}
}

func TestFlinkJobServerThatHangsUp(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	p, s := beam.NewPipelineWithRoot()
	beam.Impulse(s)
	err = Run(t.Context(), p, OnFlink(Flink{JobEndpoint: listener.Addr().String()}))
	if err == nil || !strings.Contains(err.Error(), "no Beam job server answers") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line about the job server", err)
	}
}

func TestFlinkRestartsAreCountedInARow(t *testing.T) {
	r := &flinkRun{settings: settings{restarts: 2, flink: new(Flink)}}
	fail := func() error { return r.noteFailure(flink.Failure{Trace: "java.io.IOException: gone"}, flink.Running) }
	for range 3 {
		r.checkpoints += progressCheckpoints
		for range 2 {
			if err := fail(); err != nil {
				t.Fatalf("gave up despite progress: %v", err)
			}
		}
	}
	r.checkpoints++ // too few to have acked anything
	if err := fail(); err == nil || !strings.Contains(err.Error(), "2 restarts in a row") || !strings.Contains(err.Error(), "gone") {
		t.Errorf("got %v, want to give up and name the cause", err)
	}
}

func TestFlinkPoolIsAwaitedOnlyIfItOnceAnswered(t *testing.T) {
	const trace = "at ExternalEnvironmentFactory.createEnvironment\nCaused by: java.net.ConnectException: Connection refused\n\tat x"
	for checkpoints, permanent := range []bool{true, false} {
		r := &flinkRun{checkpoints: checkpoints, pool: "pool:1"}
		if err := r.explain(trace); errs.IsPermanent(err) != permanent || !strings.Contains(err.Error(), "pool:1") {
			t.Errorf("after %d checkpoints got %v, want permanent = %v", checkpoints, err, permanent)
		}
	}
}

func TestServeWorkers(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	if err := ServeWorkers(t.Context(), taken.Addr().String()); err == nil || !strings.Contains(err.Error(), taken.Addr().String()) {
		t.Errorf("on a port that is taken got %v, want an error that names it", err)
	}
	stopped, cancel := context.WithCancel(t.Context())
	cancel()
	if err := ServeWorkers(stopped, "127.0.0.1:0"); err != nil {
		t.Errorf("a clean stop gave %v", err)
	}
}
