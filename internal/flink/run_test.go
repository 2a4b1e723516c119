package flink_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/pipelines"
)

func init() {
	register.Function1x2(byOrderingKey)
	register.Function2x1(firstOf)
	register.Iter1[connector.Message]()
}

func byOrderingKey(m connector.Message) (string, connector.Message) { return m.OrderingKey, m }

func firstOf(_ string, next func(*connector.Message) bool) (m connector.Message) {
	next(&m)
	return m
}

// nowhere is never dialled, since the fake cluster runs no step.
var nowhere = connector.Connection{Emulator: "127.0.0.1:1"}

func between(name string, steps func(beam.Scope, beam.PCollection) beam.PCollection) *beam.Pipeline {
	p, s := beam.NewPipelineWithRoot()
	sink.Write(s, "projects/p/topics/out", steps(s, source.Read(s, name, source.Connect(nowhere))), sink.Connect(nowhere))
	return p
}

func windowed(size time.Duration) *beam.Pipeline { return windowedIn("Group", size) }

func windowedIn(scope string, size time.Duration) *beam.Pipeline {
	return between("projects/p/subscriptions/input", func(s beam.Scope, messages beam.PCollection) beam.PCollection {
		return beam.ParDo(s, firstOf, beam.GroupByKey(s.Scope(scope), beam.ParDo(s, byOrderingKey, beam.WindowInto(s, window.NewFixedWindows(size), messages))))
	})
}

// start starts Run. Wait returns its error, and stop cancels it first.
func (c *fakeCluster) start(p *beam.Pipeline) (wait, stop func() error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	options := []pipelines.Option{pipelines.OnFlink(c.flink), pipelines.AtStop(c.atStop), pipelines.Exact(!c.inexact), pipelines.ShutdownTimeout(c.budget)}
	ended := make(chan error, 1)
	go func() { ended <- pipelines.Run(ctx, p, options...) }()
	wait = sync.OnceValue(func() error { return <-ended })
	stop = func() error { cancel(); return wait() }
	c.t.Cleanup(func() { _ = stop() })
	return wait, stop
}

// runOnce starts the nth job and stops it, and returns it.
func (c *fakeCluster) runOnce(n int, p *beam.Pipeline) *fakeJob {
	c.t.Helper()
	_, stop := c.start(p)
	job := c.awaitJob(n)
	if err := stop(); err != nil {
		c.t.Fatal(err)
	}
	return job
}

func (c *fakeCluster) wantRefusal(p *beam.Pipeline, wants ...string) {
	c.t.Helper()
	var before, after int
	c.do(func() { before = len(c.submitted) })
	wait, _ := c.start(p)
	err := wait()
	if c.do(func() { after = len(c.submitted) }); !errs.IsPermanent(err) || after != before {
		c.t.Fatalf("got %v and %d more jobs, want a refusal", err, after-before)
	}
	for _, want := range wants {
		if !strings.Contains(err.Error(), want) {
			c.t.Errorf("%q lacks %q", err, want)
		}
	}
}

func TestRunLeavesThePipelineAsItWas(t *testing.T) {
	c := newFakeCluster(t)
	p := windowed(time.Minute)
	before := p.String()
	if c.runOnce(1, p); p.String() != before {
		t.Errorf("the pipeline became\n%v\nwant\n%v", p, before)
	}
}

func TestCancelNamesTheCheckpointOfAnyShuffle(t *testing.T) {
	for name, p := range map[string]*beam.Pipeline{
		"a grouping":  windowed(time.Minute),
		"a reshuffle": between("projects/p/subscriptions/input", beam.Reshuffle),
	} {
		t.Run(name, func(t *testing.T) {
			c := newFakeCluster(t)
			c.flink.JobName = ""
			wait, _ := c.start(p)
			job := c.awaitJob(1)
			want := c.checkpoint(job)
			c.do(func() { job.State = "CANCELED" })
			err := wait()
			if resume, ok := errors.AsType[*pipelines.ResumeError](err); !ok || resume.Checkpoint != want || !strings.Contains(err.Error(), "was cancelled") {
				t.Errorf("got %v, want a ResumeError with %s", err, want)
			}
		})
	}
}

func TestNameLeadsToTheLastStateUntilADrain(t *testing.T) {
	c := newFakeCluster(t)
	c.atStop = pipelines.KeepWindows
	wait, _ := c.start(windowed(time.Minute))
	first := c.awaitJob(1)
	c.checkpoint(first)
	checkpoint := c.checkpoint(first)

	c.do(func() { c.known = nil }) // The cluster restarts.
	second := c.awaitJob(2)
	c.do(func() { second.State = "CANCELED" }) // before a checkpoint of its own
	if resume, ok := errors.AsType[*pipelines.ResumeError](wait()); !ok || resume.Checkpoint != checkpoint {
		t.Errorf("got %v, want a ResumeError with %s", wait(), checkpoint)
	}
	third := c.runOnce(3, windowed(time.Minute))
	c.atStop = pipelines.FireWindows
	fourth := c.runOnce(4, windowed(time.Minute))
	fifth := c.runOnce(5, windowed(time.Hour))

	for job, want := range map[*fakeJob]string{first: "", second: checkpoint, third: checkpoint, fourth: third.latest, fifth: ""} {
		if job.from != want || job.Series == "" || (job.Series == first.Series) != (job != fifth) {
			t.Errorf("job %s started from %q in series %q, want %q, and the first's series until the drain", job.JID, job.from, job.Series, want)
		}
	}
}

func TestSubmittersOfOneNameShareOneJob(t *testing.T) {
	c := newFakeCluster(t)
	var waits, stops [3]func() error
	for i := range waits {
		waits[i], stops[i] = c.start(windowed(time.Minute))
	}
	job := c.awaitJob(1)
	c.await("every submitter to watch", func() bool { return job.polls > 12 })
	if err := errors.Join(stops[0](), waits[1](), waits[2]()); err != nil || len(c.submitted) != 1 {
		t.Errorf("got %v and %d jobs, want one job whose stop ends every submitter cleanly", err, len(c.submitted))
	}
}

func TestJobOnItsWayToFlinkIsAwaited(t *testing.T) {
	c := newFakeCluster(t)
	job := c.runOnce(1, windowed(time.Minute))
	if err := os.RemoveAll(onDisk(job.latest)); err != nil { // It has not run yet.
		t.Fatal(err)
	}
	c.do(func() { c.known, c.handingOver, c.listings, job.State, job.polls = nil, "orders", 0, "RUNNING", 0 })
	c.start(windowed(time.Minute))
	c.await("the submitter to miss the job again and again", func() bool { return c.listings >= 3 || len(c.submitted) > 1 })
	c.do(func() { c.known = append(c.known, job) })
	c.await("an attach", func() bool { return job.polls > 0 || len(c.submitted) > 1 })
	if c.do(func() {}); job.polls == 0 {
		t.Error("a second copy was submitted")
	}
}

func TestAJobThatTheJobServerNeverSawEndIsNotAwaited(t *testing.T) {
	c := newFakeCluster(t)
	c.runOnce(1, windowed(time.Minute))
	c.do(func() { c.handingOver = "orders" })
	c.runOnce(2, windowed(time.Minute))
}

func TestPipelineThatDoesNotFitTheStateIsRefused(t *testing.T) {
	c := newFakeCluster(t)
	c.atStop = pipelines.KeepWindows
	_, stop := c.start(windowed(time.Minute))
	c.awaitJob(1)
	c.wantRefusal(windowed(time.Hour), "does not fit") // while it runs
	if err := stop(); err != nil {
		t.Fatal(err)
	}
	c.wantRefusal(windowed(time.Hour), "size 1m0s", "size 1h0m0s", "pipelines.FireWindows", "another name", "delete file://")
	c.wantRefusal(windowedIn("Renamed", time.Minute), `"root/Group"`, `"root/Renamed"`)
	c.flink.ResumeFrom = "file:///older"
	c.wantRefusal(windowed(time.Minute), "would strand")
}

func TestJobStoppedBySomeoneElseNeedsItsSavepointOnce(t *testing.T) {
	c := newFakeCluster(t)
	wait, _ := c.start(windowed(time.Minute))
	job := c.awaitJob(1)
	c.checkpoint(job)
	c.await("the next poll", func() bool { return job.polls > 1 })
	elsewhere := "file://" + t.TempDir()
	c.do(func() { c.store(job, elsewhere); job.State = "FINISHED" })
	if _, ok := errors.AsType[*pipelines.ResumeError](wait()); !ok {
		t.Errorf("got %v, want a ResumeError", wait())
	}
	c.do(func() { c.known = nil })
	c.wantRefusal(windowed(time.Minute), "Flink.ResumeFrom", "start afresh")

	c.flink.ResumeFrom, c.atStop = elsewhere, pipelines.KeepWindows
	second := c.runOnce(2, windowed(time.Minute))
	if third := c.runOnce(3, windowed(time.Minute)); second.from != elsewhere || third.from != second.latest {
		t.Errorf("started from %s and then %s, want %s and then %s", second.from, third.from, elsewhere, second.latest)
	}
}

func TestNameIsNotTakenForNewOnDoubtfulStorage(t *testing.T) {
	c := newFakeCluster(t)
	c.do(func() { c.ownDisk = true })
	c.wantRefusal(windowed(time.Minute), "mount the cluster's storage")

	c.do(func() { c.ownDisk = false })
	c.atStop = pipelines.KeepWindows
	c.runOnce(1, windowed(time.Minute))
	if err := os.Remove(c.dir + "/beampubsub/orders/run-000001.json"); err != nil {
		t.Fatal(err)
	}
	c.wantRefusal(windowed(time.Minute), "whose record is gone")
}

func TestSettingsThatWouldGiveWrongResultsAreRefused(t *testing.T) {
	c := newFakeCluster(t)
	c.wantRefusal(between("projects/p/topics/input", beam.Reshuffle), "read a subscription")
}

func TestExactCountNeedsFlink(t *testing.T) {
	if err := pipelines.Run(t.Context(), newCount(t, true)); !errors.Is(err, pipelines.ErrRefused) || !strings.Contains(err.Error(), "beampubsub flink") {
		t.Errorf("on Prism got %v, want a refusal that points to Flink", err)
	}
}
