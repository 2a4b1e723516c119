package integration

import (
	"context"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestRestartsLeakNothing(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	s := newScene(t, setting{job: relay})
	// The first job starts Prism's job server, which stays for the life of the process.
	failRepeatedly(s, 3)
	s.Eventually("the first job's connections to close", func() bool { return broker.FrontAt(s.Addr()).Connections() == 0 })
	goroutines, descriptors, heap := goleak.IgnoreCurrent(), openDescriptors(), liveHeap()

	restarts := sized(15, 200)
	failRepeatedly(s, restarts)
	s.settle()

	// Releases run in the background, so each of these may take a moment.
	s.Timeout = 20 * time.Second
	defer func() {
		if t.Failed() {
			t.Logf("%d descriptors, from %d; %v", openDescriptors(), descriptors, goleak.Find(goroutines))
		}
	}()
	s.Eventually("every connection to close", func() bool { return broker.FrontAt(s.Addr()).Connections() == 0 })
	s.Eventually("every goroutine to end", func() bool { return goleak.Find(goroutines) == nil })
	s.Eventually("every descriptor to close", func() bool { return openDescriptors() <= descriptors })
	if files, err := os.ReadDir(temporary); err != nil || len(files) > 0 {
		t.Errorf("temporary files were left: %v (%v)", files, err)
	}
	t.Logf("%d restarts kept %d KB of heap each", restarts, (liveHeap()-heap)/restarts/1000)
}

// failRepeatedly runs one pipeline until it has been restarted n times: for a
// step that fails, for an outage, and for a close that is abandoned.
func failRepeatedly(s *scene, n int) {
	var wire tripwire
	r := s.run(250*time.Millisecond, wire.step, sink.DeliveryTimeout(250*time.Millisecond))
	for i, until := 0, restartsSoFar()+n; restartsSoFar() < until; i++ {
		// Progress keeps the wait before a restart short.
		s.send(1)
		r.awaitAcked()
		before, heal := restartsSoFar(), func() {}
		switch i % 3 {
		case 0:
			wire.armed.Store(true)
		case 1:
			heal = s.Refuse(pubsubtest.Publish, codes.Unavailable).Heal
		case 2:
			heal = s.Hang(pubsubtest.ModifyAckDeadline).Heal
			wire.armed.Store(true)
		}
		s.send(1)
		r.await("the job restarted", func() bool { return restartsSoFar() > before })
		heal()
		s.ExpireLeases()
	}
	r.awaitAcked()
	_ = r.stop() // So small a budget may be overrun on a busy machine.
}

// openDescriptors counts files, sockets and listeners, on systems that show them.
func openDescriptors() int {
	entries, _ := os.ReadDir("/dev/fd")
	return len(entries)
}

func liveHeap() int {
	runtime.GC()
	runtime.GC() // A pool lets go only at the second.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return int(memory.HeapAlloc)
}

func init() {
	register.Function2x1(keyOfGroup)
	register.Iter1[connector.Message]()
}

func keyOfGroup(key int, _ func(*connector.Message) bool) int { return key }

// BenchmarkFailedJob measures the heap that Prism keeps of a job that fails with
// 4 MB in a GroupByKey.
func BenchmarkFailedJob(b *testing.B) {
	const messages, bytes = 1000, 4000
	fail := func() {
		s := newScene(b, setting{job: relay, bytes: bytes})
		defer s.Close()
		p, root := beam.NewPipelineWithRoot()
		read := source.Read(root, s.Subscription(inSubscription), source.Connect(s.Connection()))
		hours := window.NewFixedWindows(30 * time.Minute)
		grouped := beam.GroupByKey(root, beam.AddFixedKey(root, beam.WindowInto(root, hours, beam.ParDo(root, userStep, read))))
		beam.ParDo(root, keyOfGroup, grouped)

		s.send(messages)
		seen := 0
		ctx := context.WithValue(b.Context(), stepKey{}, stepFunc(func(m connector.Message, emit func(connector.Message)) error {
			if seen++; seen > messages {
				return errStepFailed
			}
			emit(m)
			if seen == messages {
				go func() {
					// Only leases that outlive their bundle are extended, so a later bundle reads this one.
					if broker.Await(b.Context(), func() bool { return s.input().Extended >= messages }) == nil {
						s.send(1)
					}
				}()
			}
			return nil
		}))
		if pipelines.Run(ctx, p, pipelines.Restarts(0)) == nil || seen <= messages {
			b.Fatal("the job did not fail as planned")
		}
	}
	fail()
	before := liveHeap()
	for b.Loop() {
		fail()
	}
	b.ReportMetric(float64(liveHeap()-before)/float64(b.N), "kept-B/op")
}
