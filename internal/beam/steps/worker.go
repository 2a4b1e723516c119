package steps

import (
	"context"
	"runtime/pprof"
	"strings"
	"sync"
	"time"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"

	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/status/stacks"
)

const (
	askEvery = time.Second
	// askAfter is how long a bundle runs before it is asked for its progress. It is
	// longer than the turn of an idle read, so an idle job is never asked.
	askAfter = 1500 * time.Millisecond
	// askPrefix begins the ID of each of our requests. The rest is the bundle's ID.
	askPrefix = "beampubsub-progress-"
)

// A Worker follows the instructions of one harness.
type Worker struct {
	// Asks are requests for the harness. [Worker.Answered] knows their answers.
	Asks <-chan *fnpb.InstructionRequest

	job     *job
	stages  map[string]*stage
	bundles map[string]*bundle
	failed  bool
}

type workerKey struct{}

// Watch follows a worker of g's job until ctx ends. The harness must run with the context that it returns.
func Watch(ctx context.Context, g *Graph) (context.Context, *Worker) {
	asks := make(chan *fnpb.InstructionRequest)
	w := &Worker{Asks: asks, stages: map[string]*stage{}, bundles: map[string]*bundle{}}
	w.job = join(g, w)
	go func() {
		defer w.close()
		for tick := time.Tick(askEvery); ; {
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
			for _, request := range w.look(time.Now()) {
				select {
				case asks <- request:
				case <-ctx.Done():
				}
			}
		}
	}()
	return context.WithValue(ctx, workerKey{}, w), w
}

// Of returns the worker that a harness's context belongs to, or nil if Beam started that harness.
func Of(ctx context.Context) *Worker {
	w, _ := ctx.Value(workerKey{}).(*Worker)
	return w
}

// Step returns the step of a transform, or one named after the transform's function if w knows none. w may be nil.
func (w *Worker) Step(transform, function string) status.StepID {
	if w == nil {
		return status.StepID{Step: function}
	}
	return w.job.stepID(w.job.stepOf(transform), function)
}

func (w *Worker) close() {
	w.job.mu.Lock()
	defer w.job.mu.Unlock()
	for id := range w.bundles {
		w.end(id)
	}
	w.job.leave(w)
}

// Fetched takes in a stage that the harness has been given.
func (w *Worker) Fetched(descriptor *fnpb.ProcessBundleDescriptor) {
	s := newStage(w.job.Graph, descriptor)
	w.job.mu.Lock()
	defer w.job.mu.Unlock()
	w.stages[descriptor.GetId()] = s
}

// BeginBundle must be called on the goroutine that is about to run a bundle, and
// marks that goroutine. It does nothing in a worker that is not watched, and never
// blocks.
func BeginBundle(ctx context.Context, request *fnpb.InstructionRequest) context.Context {
	w := Of(ctx)
	if w == nil {
		return ctx
	}
	b := &bundle{worker: w, stageID: request.GetProcessBundle().GetProcessBundleDescriptorId(), mark: stacks.NewMark(), began: time.Now()}
	ctx = b.mark.In(ctx)
	pprof.SetGoroutineLabels(ctx)
	w.job.mu.Lock()
	defer w.job.mu.Unlock()
	w.bundles[request.GetInstructionId()] = b
	return ctx
}

// Answered takes in a response of the harness. It reports whether the response
// answers one of Asks, and so is not for the runner. cause finds the one line that
// matters in an error.
func (w *Worker) Answered(response *fnpb.InstructionResponse, cause func(trace string) error) (ours bool) {
	id, ours := strings.CutPrefix(response.GetInstructionId(), askPrefix)
	w.job.mu.Lock()
	defer w.job.mu.Unlock()
	b := w.bundles[id]
	switch {
	case b == nil:
	case ours:
		if report := response.GetProcessBundleProgress().GetMonitoringInfos(); len(report) > 0 {
			b.take(report, time.Now())
		}
		b.asked = false
	case response.GetError() == "":
		b.take(response.GetProcessBundle().GetMonitoringInfos(), time.Now())
		w.end(id)
	default:
		// The first failure ends the worker, and with it the other bundles.
		if !w.failed {
			w.job.failures.Note(cause(response.GetError()))
		}
		w.failed = true
		w.end(id)
	}
	return ours
}

func (w *Worker) end(id string) {
	w.bundles[id].addCountsTo(w.job.counts)
	delete(w.bundles, id)
}

// look finds the calls in which bundles are stuck, and returns a progress request
// for each bundle that has run for askAfter.
func (w *Worker) look(now time.Time) (requests []*fnpb.InstructionRequest) {
	var still []*bundle
	w.job.mu.Lock()
	for id, b := range w.bundles {
		if b.still {
			still = append(still, b)
		}
		if !b.asked && now.Sub(b.began) >= askAfter {
			if b.asked = true; b.millis == nil {
				b.millis = map[string]int64{}
			}
			requests = append(requests, &fnpb.InstructionRequest{
				InstructionId: askPrefix + id,
				Request:       &fnpb.InstructionRequest_ProcessBundleProgress{ProcessBundleProgress: &fnpb.ProcessBundleProgressRequest{InstructionId: id}},
			})
		}
	}
	w.job.mu.Unlock()

	snapshot := sync.OnceValue(stacks.Take) // Outside the lock, since taking stacks and logging can be slow.
	for _, b := range still {
		stacks := snapshot()
		w.job.mu.Lock()
		if b.still {
			b.findStall(stacks, now)
		}
		s := b.stall
		w.job.mu.Unlock()
		if s.stack != nil && !s.onRunner {
			b.alarm.Check(s.stepID(w.job).Step, s.since, now, s.stack.String)
		}
	}
	return requests
}
