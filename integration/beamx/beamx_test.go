package beamx

import (
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/x/beamx"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestARelayRunsWithOneWarningAndNoErrors(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir()) // Beam leaves a file there.
	beam.Init()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	// Ours, since the one that Beam would start listens on every interface.
	prism, err := jobservice.Prism()
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]string{"endpoint": prism.Endpoint(), "runner": "universal", "environment_type": "LOOPBACK"} {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}

	ps := pubsubtest.New(t, pubsubtest.Topic("from", "from-sub"), pubsubtest.Topic("onto", "onto-sub"))
	ps.Publish("from", pubsubtest.Text(strings.Split("abcdefghijklmnopqrst", "")...)...)
	p, s := beam.NewPipelineWithRoot()
	// One message a bundle: Beam's own callbacks would ack only the first.
	messages := source.Read(s, ps.Subscription("from-sub"), source.Connect(ps.Connection()), source.FlowControl(1, 0), source.StopWhenIdle(time.Millisecond))
	sink.Write(s, ps.Topic("onto"), messages, sink.Connect(ps.Connection()))
	if err := beamx.Run(t.Context(), p); err != nil {
		t.Fatal(err)
	}
	ps.AwaitAcked("from-sub")
	ps.Eventually("the worker's clients are closed", func() bool { return ps.Stats("from-sub").OpenStreams == 0 })
	logged, _ := os.ReadFile(log.Name())
	if got := len(ps.Drain("onto-sub")); got != 20 || strings.Count(string(logged), "run it with pipelines.Run") != 1 || strings.Contains(string(logged), "finalizing map") {
		t.Errorf("%d messages arrived, and the log has %s", got, logged)
	}
}
