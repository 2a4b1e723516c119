package pipelines

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
)

// The tests that need a cluster are in integration/flink.

func TestFlinkValidate(t *testing.T) {
	const endpoint = "jobs:8099"
	for want, f := range map[string]Flink{
		"job endpoint":        {JobEndpoint: "jobs"},
		"worker pool":         {JobEndpoint: endpoint, WorkerPool: ":50000"},
		"REST API":            {JobEndpoint: endpoint, RESTURL: "flink:8081"},
		"parallelism":         {JobEndpoint: endpoint, Parallelism: -1},
		"job name":            {JobEndpoint: endpoint, JobName: "../orders"},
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
