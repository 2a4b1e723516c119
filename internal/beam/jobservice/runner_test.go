package jobservice

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	beamlog "github.com/apache/beam/sdks/v2/go/pkg/beam/log"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"go.uber.org/goleak"
)

// These tests never call beam.Init: a program need not either.
func init() {
	register.Function2x1(step)
	register.Function2x0(keyed)
	register.Function2x0(discard)
	register.Emitter2[string, []byte]()
	register.Iter1[[]byte]()
}

type stepKey struct{}

// step runs the function that the test put in Submit's context.
func step(ctx context.Context, _ []byte) error {
	return ctx.Value(stepKey{}).(func(context.Context) error)(ctx)
}

func keyed(b []byte, emit func(string, []byte)) { emit("key", b) }
func discard(string, func(*[]byte) bool)        {}

func oneStep() *beam.Pipeline {
	p, s := beam.NewPipelineWithRoot()
	beam.ParDo0(s, step, beam.Impulse(s))
	return p
}

func embedded(t testing.TB) *Server {
	t.Helper()
	s, err := Prism()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func submit(t testing.TB, s *Server, p *beam.Pipeline, opts Options, fn func(context.Context) error) *Submission {
	t.Helper()
	// The job must outlive the submission's context.
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), stepKey{}, fn))
	defer cancel()
	job, err := s.Submit(ctx, p, opts)
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func succeed(context.Context) error { return nil }
func fail(context.Context) error    { return errors.New("bad \xff byte") }

// cancelMidBundle cancels a job whose bundle ends at the moment that its worker does.
func cancelMidBundle(t testing.TB, p *beam.Pipeline) {
	t.Helper()
	running := make(chan struct{})
	job := submit(t, embedded(t), p, Options{}, func(ctx context.Context) error {
		close(running)
		<-ctx.Done()
		return nil
	})
	<-running
	if err := job.Cancel(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := job.Wait(); !errors.Is(err, ErrCancelled) {
		t.Fatalf("a cancelled job ended with %v", err)
	}
}

func TestWorkerEndsWithItsJob(t *testing.T) {
	workers := make(chan context.Context, 1)
	job := submit(t, embedded(t), oneStep(), Options{}, func(ctx context.Context) error {
		workers <- ctx
		return ctx.Err()
	})
	if err := job.Wait(); err != nil {
		t.Fatal(err)
	}
	if (<-workers).Err() == nil {
		t.Error("the worker's context outlived the job")
	}
	if err := job.Cancel(t.Context()); err != nil || job.Wait() != nil {
		t.Errorf("cancelling a finished job gave %v and outcome %v", err, job.Wait())
	}
}

func TestFailureCarriesItsCause(t *testing.T) {
	err := submit(t, embedded(t), oneStep(), Options{}, fail).Wait()
	if err == nil || !strings.Contains(err.Error(), "bad \uFFFD byte") {
		t.Errorf("got %v, want the DoFn's error", err)
	}
}

func TestCancelDoesNotWaitForAStuckBundle(t *testing.T) {
	running, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	job := submit(t, embedded(t), oneStep(), Options{}, func(context.Context) error {
		close(running)
		<-release
		return nil
	})
	<-running
	if err := job.Cancel(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestJobsRunAtOnce(t *testing.T) {
	const jobs = 4
	p := oneStep()
	var running, ended sync.WaitGroup
	running.Add(jobs)
	for range jobs {
		ended.Go(func() {
			job := submit(t, embedded(t), p, Options{}, func(context.Context) error {
				running.Done()
				running.Wait()
				return nil
			})
			if err := job.Wait(); err != nil {
				t.Error(err)
			}
		})
	}
	ended.Wait()
}

func TestRestartsLeakNothing(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	s, p := embedded(t), oneStep()
	// Prism can leave these behind when a job is cancelled. Any connection or
	// listener of ours would show as a goroutine of gRPC's.
	const engine = "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism/internal/engine.(*ElementManager).Bundles"
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent(),
		goleak.IgnoreAnyFunction(engine+".func1"), goleak.IgnoreAnyFunction(engine+".func2"))

	for range 50 {
		if err := submit(t, s, p, Options{}, succeed).Wait(); err != nil {
			t.Fatal(err)
		}
		if err := submit(t, s, p, Options{}, fail).Wait(); err == nil {
			t.Fatal("a failing job succeeded")
		}
		cancelMidBundle(t, p)
		if raceDetector() {
			continue // Prism itself races, and recovers, when cancelled as a bundle starts.
		}
		if err := submit(t, s, p, Options{}, succeed).Cancel(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if files, _ := os.ReadDir(tmp); len(files) > 0 {
		t.Errorf("%d temporary files were left", len(files))
	}
}

func raceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func TestRemoteServerAndSharedPool(t *testing.T) {
	s, err := Dial(embedded(t).reach(t.Context()), "prism:1")
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	workers := make(chan context.Context, 1)
	pool, err := StartPool(context.WithValue(embedded(t).reach(t.Context()), stepKey{}, func(ctx context.Context) error {
		workers <- ctx
		return nil
	}), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	for range 2 {
		if err := submit(t, s, oneStep(), Options{Pool: pool.Addr()}, fail).Wait(); err != nil {
			t.Fatal(err)
		}
		<-(<-workers).Done()
	}
}

func TestLosingTheServerIsNotSuccess(t *testing.T) {
	s, err := Dial(embedded(t).reach(t.Context()), "prism:1")
	if err != nil {
		t.Fatal(err)
	}
	running := make(chan struct{})
	ctx := context.WithValue(embedded(t).reach(t.Context()), stepKey{}, func(ctx context.Context) error {
		close(running)
		<-ctx.Done()
		return ctx.Err()
	})
	job, err := s.Submit(ctx, oneStep(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	<-running
	s.Close()
	if err := job.Wait(); !errors.Is(err, ErrDetached) {
		t.Errorf("got %v, want ErrDetached", err)
	}
}

func TestDialNamesTheEndpointAndTheFix(t *testing.T) {
	notAJobServer, err := StartPool(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer notAJobServer.Close()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	for endpoint, want := range map[string]string{
		"flink":                "HOST:PORT",
		notAJobServer.Addr():   "correct the job endpoint",
		silent.Addr().String(): "silent for 8s",
	} {
		_, err := Dial(t.Context(), endpoint)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), endpoint) {
			t.Errorf("Dial(%q) = %v, want an error with %q", endpoint, err, want)
		}
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func TestOnlyTheUsersLinesAreLogged(t *testing.T) {
	logged := func(t *testing.T) (*logBuffer, func()) {
		logger, writer, flags := slog.Default(), log.Writer(), log.Flags()
		t.Cleanup(func() {
			slog.SetDefault(logger)
			log.SetOutput(writer)
			log.SetFlags(flags)
		})
		return new(logBuffer), func() {
			_ = submit(t, embedded(t), oneStep(), Options{}, func(ctx context.Context) error {
				beamlog.Info(ctx, "mine")
				slog.Info("mine")
				log.Print("mine")
				return fail(ctx)
			}).Wait()
			cancelMidBundle(t, oneStep())
		}
	}
	wantOnlyMine := func(t *testing.T, out *logBuffer) {
		if got := out.String(); strings.Count(got, "mine") != 3 || strings.Count(got, "\n") != 3 {
			t.Errorf("want the DoFn's three lines alone, got:\n%s", got)
		}
	}
	t.Run("built-in handler", func(t *testing.T) {
		out, run := logged(t)
		log.SetOutput(out)
		run()
		wantOnlyMine(t, out)
	})
	t.Run("own handler", func(t *testing.T) {
		out, run := logged(t)
		slog.SetDefault(slog.New(slog.NewTextHandler(out, nil)))
		run()
		wantOnlyMine(t, out)
	})
	t.Run("debug shows Beam's", func(t *testing.T) {
		out, run := logged(t)
		slog.SetDefault(slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: slog.LevelDebug})))
		run()
		for _, want := range []string{`DEBUG msg="job failed"`, `DEBUG msg="process bundle failed`} {
			if !strings.Contains(out.String(), want) {
				t.Errorf("no line with %s", want)
			}
		}
	})
}

// BenchmarkFailedJob reports what Prism keeps of each failed job.
func BenchmarkFailedJob(b *testing.B) {
	for _, grouped := range []bool{false, true} {
		b.Run(fmt.Sprint("grouped=", grouped), func(b *testing.B) {
			p, s := beam.NewPipelineWithRoot()
			beam.ParDo0(s, step, beam.Impulse(s))
			if grouped {
				beam.ParDo0(s, discard, beam.GroupByKey(s, beam.ParDo(s, keyed, beam.Impulse(s))))
			}
			server := embedded(b)
			heap, goroutines := liveHeap(), runtime.NumGoroutine()
			for b.Loop() {
				_ = submit(b, server, p, Options{}, fail).Wait()
			}
			b.ReportMetric((liveHeap()-heap)/float64(b.N), "kept-B/op")
			b.ReportMetric(float64(runtime.NumGoroutine()-goroutines)/float64(b.N), "kept-goroutines/op")
		})
	}
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the second empties the sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
