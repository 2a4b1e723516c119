package monitoring_test

import (
	"encoding/json"
	"flag"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/harness/init" // Lets this binary run as a worker.
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/hooks"

	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/monitoring"
)

func TestMain(m *testing.M) {
	flag.Parse()
	beam.Init()
	m.Run()
}

// takenAddr returns a loopback address that is in use and answers nothing.
func takenAddr(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

func wantServing(t *testing.T, addr string) {
	t.Helper()
	response, err := http.Get("http://" + addr + "/healthz")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Errorf("%s: %s", addr, response.Status)
	}
}

func TestTwoJobsShareOneListener(t *testing.T) {
	first, err := monitoring.Serve("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	second, err := monitoring.ServeNear("127.0.0.1:0")
	if err != nil || second.String() != first.String() {
		t.Errorf("the second job got %v, %v; want %v", second, err, first)
	}
	wantServing(t, first.String())
}

func TestServeRefusesATakenPort(t *testing.T) {
	addr := takenAddr(t)
	if _, err := monitoring.Serve(addr); err == nil || !strings.Contains(err.Error(), addr) || !strings.Contains(err.Error(), "choose another") {
		t.Errorf("error = %v, want the address and the fix", err)
	}
}

func TestMalformedAddressesAreRefused(t *testing.T) {
	for _, addr := range []string{"", "9464", "127.0.0.1", "127.0.0.1:http", "127.0.0.1:65536", "127.0.0.1:-1", "http://127.0.0.1:9464"} {
		_, err := monitoring.Serve(addr)
		for _, err := range []error{err, monitoring.ServeOnWorkers(addr)} {
			if err == nil || !strings.Contains(err.Error(), "is not HOST:PORT") {
				t.Errorf("%q: error = %v", addr, err)
			}
		}
	}
}

// The workers are started as a runner starts them: this binary, with the
// pipeline's options. Their runner never answers, so they stay up.
func TestSeparateWorkersOnOneHostEachServe(t *testing.T) {
	addr, runner := takenAddr(t), takenAddr(t)
	if err := monitoring.ServeOnWorkers(addr); err != nil {
		t.Fatal(err)
	}
	hooks.SerializeHooksToOptions()
	options, err := json.Marshal(runtime.RawOptionsWrapper{Options: beam.PipelineOptions.Export()})
	if err != nil {
		t.Fatal(err)
	}
	taken := map[string]bool{addr: true}
	for range 2 {
		worker := testbinary.StartCommand(t, exec.Command(os.Args[0],
			"--worker", "--id=1", "--control_endpoint="+runner, "--logging_endpoint="+runner, "--options="+string(options)))
		bound := worker.AwaitStderr(`http://([\d.:]+)/metrics`)[1]
		if taken[bound] {
			t.Errorf("a worker claims %s, which is taken", bound)
		}
		taken[bound] = true
		wantServing(t, bound)
	}
}
