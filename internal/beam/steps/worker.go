package steps

import (
	"context"
	"errors"
	"maps"
	"runtime/pprof"
	"strings"
	"time"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/status/stacks"
)

const (
	askEvery, askPatience = time.Second, 20 * time.Millisecond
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
	// alarms are by step, since many bundles can hang in one. Only look uses them.
	alarms map[string]*status.Alarm
}

type (
	workerKey struct{}
	bundleKey struct{}
)

// Watch follows a worker of g's job until ctx ends. The harness must run with the context that it returns.
func Watch(ctx context.Context, g *Graph) (context.Context, *Worker) {
	asks := make(chan *fnpb.InstructionRequest)
	w := &Worker{Asks: asks, stages: map[string]*stage{}, bundles: map[string]*bundle{}, alarms: map[string]*status.Alarm{}}
	w.job = join(g, w)
	go func() {
		defer w.close()
		for tick := time.Tick(askEvery); ; {
			select {
			case <-tick:
				w.look(asks, time.Now())
			case <-ctx.Done():
				return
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
	ctx = b.mark.In(context.WithValue(ctx, bundleKey{}, b))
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
			w.job.failures.Note(shownCause(cause(response.GetError())))
		}
		w.failed = true
		w.end(id)
	}
	return ours
}

// shownCause hides a failure that ends the job, since those about one message quote from it.
func shownCause(cause error) error {
	if errs.IsPermanent(cause) {
		return errors.New("a fault that no restart mends, which the submitter prints as it ends the job")
	}
	return cause
}

func (w *Worker) end(id string) {
	w.bundles[id].addCountsTo(w.job.counts)
	delete(w.bundles, id)
}

// look finds the calls in which bundles have stayed, and asks those that have run for askAfter for their next reports.
func (w *Worker) look(asks chan<- *fnpb.InstructionRequest, now time.Time) {
	w.job.mu.Lock()
	lasting := maps.Clone(w.bundles)
	w.job.mu.Unlock()
	maps.DeleteFunc(lasting, func(_ string, b *bundle) bool { return now.Sub(b.began) < askAfter })
	if len(lasting) == 0 {
		return
	}
	snapshot, oldest, busy := stacks.Take(), map[string]stall{}, false
	for id, b := range lasting {
		stack := snapshot.Find(b.mark, execPackage)
		finishing := countFrames(stack, finishFrame) > 0
		w.job.mu.Lock()
		b.findStall(stack, finishing, now)
		// During FinishBundle, Beam holds a lock that a report needs. The harness
		// would wait for that, and meanwhile serve no other bundle.
		asking := !b.asked && stack != nil && !finishing && !busy
		if b.asked = b.asked || asking; b.millis == nil {
			b.millis, b.changed = map[string]int64{}, map[string]time.Time{}
		}
		s := b.stall
		w.job.mu.Unlock()
		if s.stack != nil && !s.onRunner() {
			if step := s.stepID(w.job).Step; oldest[step].stack == nil || s.since.Before(oldest[step].since) {
				oldest[step] = s
			}
		}
		if asking {
			busy = !w.ask(asks, id, b)
		}
	}
	for step, s := range oldest { // Last, since a log can be slow, and the asks rely on a fresh snapshot.
		if w.alarms[step] == nil {
			w.alarms[step] = new(status.Alarm)
		}
		w.alarms[step].Check(step, s.since, now, s.stack.String())
	}
}

// ask reports false if the harness is busy, as it is when the runner has asked about a bundle in FinishBundle.
func (w *Worker) ask(asks chan<- *fnpb.InstructionRequest, id string, b *bundle) bool {
	select {
	case asks <- &fnpb.InstructionRequest{
		InstructionId: askPrefix + id,
		Request:       &fnpb.InstructionRequest_ProcessBundleProgress{ProcessBundleProgress: &fnpb.ProcessBundleProgressRequest{InstructionId: id}},
	}:
		return true
	case <-time.After(askPatience):
		w.job.mu.Lock()
		defer w.job.mu.Unlock()
		b.asked = false
		return false
	}
}

// TimerFires must be called before each call of an OnTimer, or a run of them would look like one.
func TimerFires(ctx context.Context) {
	if b, watched := ctx.Value(bundleKey{}).(*bundle); watched {
		b.timerCalls.Add(1)
	}
}
