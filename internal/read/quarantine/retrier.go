package quarantine

import (
	"context"
	"hash/maphash"
	"path"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/catch"
	"github.com/beampubsub/beampubsub/internal/beam/emitter"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/message/outage"
	"github.com/beampubsub/beampubsub/internal/message/recovered"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// stepPatience is shorter than that of process.Map, since each retry holds up the read.
var stepPatience = outage.Patience{Retries: 4, Backoff: 100 * time.Millisecond}

// longestRound bounds the time of one round of retries, though the last retry that
// the round begins may run over.
const longestRound = 200 * time.Millisecond

// A retrier makes a step's failure cost no restart. It keeps the element, and gives it to
// that step again later. It is for the goroutine that runs the bundles.
type retrier struct {
	byStep map[string]*retries

	// Of the current bundle.
	bundle *worker.Bundle
	holds  *acks.Bundle
	steps  map[string]*catch.Step
	admit  admit
	// current is the message that is being emitted, and digest a hash of its contents
	// before any step saw it.
	current *connector.Message
	digest  uint64
	// retrying is the element that is being tried again. lastChance lets its failure
	// restart the job.
	retrying   *retry
	lastChance bool
}

// An admit says whether an element of a message may be kept, and under which hold if it outlasts the bundle.
type admit func(*catch.Step, *exec.FullValue, *connector.Message) (_ *acks.Hold, kept bool)

// retries are the elements that wait for one step.
type retries struct {
	name    string
	guard   outage.Guard
	report  outage.Report
	waiting []*retry
	lastTry time.Time
	// unfinished is the length of waiting. It stays right while a round has taken the
	// elements out of waiting.
	unfinished int
}

type retry struct {
	element exec.FullValue
	message *connector.Message
	hold    *acks.Hold
	record  outage.Record
	due     time.Time
	// detail says how it failed last, and blamed that the fault is its own.
	detail string
	blamed bool
}

// beginBundle catches the failures of the wanted steps, among those that are fused
// behind the step that emits the messages.
func (t *retrier) beginBundle(b *worker.Bundle, wanted func(id string) bool, admit admit) {
	if t.byStep == nil {
		t.byStep = map[string]*retries{}
	}
	*t = retrier{byStep: t.byStep, bundle: b, holds: acks.Of(b), admit: admit}
	t.steps = catch.Behind(*emitter.OutputOf(b), wanted, t.keep)
}

// beforeEmit must come before a message is emitted whose elements may be kept.
func (t *retrier) beforeEmit(m *connector.Message) {
	if len(t.steps) > 0 {
		t.current, t.digest = m, digestOf(m)
	}
}

var digestSeed = maphash.MakeSeed()

func digestOf(m *connector.Message) uint64 {
	digest := maphash.Bytes(digestSeed, m.Data)
	for key, value := range m.Attributes {
		digest += maphash.Comparable(digestSeed, [2]string{key, value})
	}
	return digest
}

// keep is a [catch.Handler].
func (t *retrier) keep(step *catch.Step, element *exec.FullValue) func(error, bool) {
	m := t.holds.Emitting.Message
	switch {
	case m == nil || t.lastChance:
		return nil
	case acks.IsOrdered(t.bundle, m):
		return nil // The rest of its key would overtake it.
	case m == t.current && digestOf(m) != t.digest:
		return nil // A step has changed the message, and only a restart brings back the original.
	}
	hold, kept := t.admit(step, element, m)
	if !kept {
		return nil
	}
	r := &retry{element: *element, message: m, hold: hold}
	if r.element.Windows = slices.Clone(element.Windows); t.retrying != nil && t.retrying.message == m {
		r.record = t.retrying.record
	}
	return func(cause error, panicked bool) {
		if panicked {
			recovered.Log(cause, m.ID)
		}
		s, now := t.retriesOf(step), time.Now()
		metrics.ForProcess(s.name).Errors.Inc()
		r.blamed = s.guard.Failed(&r.record, stepPatience, cause, now, now) == outage.Blamed
		r.due, r.detail = now.Add(stepPatience.Wait(&r.record)), s.name+" failed: "+cause.Error()
		s.waiting = append(s.waiting, r)
		s.unfinished = max(s.unfinished, len(s.waiting))
		s.report.Update(&s.guard, cause, s.unfinished, now)
	}
}

// retriesOf returns the retries of a step. It also tells the step's guard of the
// elements that have passed since the last call.
func (t *retrier) retriesOf(step *catch.Step) *retries {
	s := t.byStep[step.PID]
	if s == nil {
		name := path.Base(step.Fn.Name())
		s = &retries{name: name, report: outage.Report{Name: name, Step: t.bundle.Steps.Step(step.PID, name), Lapse: 2 * time.Minute}}
		t.byStep[step.PID] = s
	}
	if now := time.Now(); step.Passed > 0 {
		step.Passed = 0
		s.guard.Succeeded(now, now)
		s.report.Update(&s.guard, nil, s.unfinished, now)
	}
	return s
}

// round gives each step its elements that are due, and setAside those that are to
// blame. If last is set, or the step may need a new Setup, a step's error is not
// caught but returned as it is.
func (t *retrier) round(ctx context.Context, last bool, setAside func(*retry) error) error {
	defer func() { t.retrying, t.lastChance = nil, false }()
	deadline := time.Now().Add(longestRound)
	for _, step := range t.steps {
		s := t.retriesOf(step)
		var waiting, later []*retry
		waiting, s.waiting = s.waiting, nil
		for _, r := range waiting {
			var err error
			switch now := time.Now(); {
			case r.blamed:
				metrics.ForProcess(s.name).Failed.Inc()
				err = setAside(r)
			case !last && (now.Before(r.due) || now.After(deadline) || now.Sub(s.lastTry) < s.guard.Pause(true, now)):
				later = append(later, r)
			default:
				// What the step's Setup opened may be broken, and only a restart runs Setup again.
				t.retrying, t.lastChance = r, last || step.Fn.SetupFn() != nil && s.guard.Unexplained(&r.record, now)
				s.lastTry, err = now, t.tryAgain(ctx, step, r)
			}
			if err != nil {
				return err
			}
		}
		s.waiting = append(later, s.waiting...)
		s.unfinished = len(s.waiting)
		s.report.Update(&s.guard, nil, s.unfinished, time.Now())
	}
	return nil
}

func (t *retrier) tryAgain(ctx context.Context, step *catch.Step, r *retry) error {
	if t.holds.EmitCall(r.message, r.hold, &r.element.Pane) {
		if m, is := r.element.Elm.(connector.Message); is {
			t.holds.Emitting.Data = m.Data
		}
		if err := step.ProcessElement(ctx, &r.element); err != nil {
			return err
		}
	}
	if t.holds.Emitting = (acks.Origin{}); r.hold != nil {
		t.holds.FinishCall(r.hold)
	}
	t.retriesOf(step) // A success ends an outage at once.
	return nil
}

// idle reports whether no element waits.
func (t *retrier) idle() bool {
	for _, s := range t.byStep {
		if len(s.waiting) > 0 {
			return false
		}
	}
	return true
}

// DropRetries forgets the waiting elements. Call it when their messages are handed back.
func (t *retrier) DropRetries() {
	for _, s := range t.byStep {
		s.report.Close()
	}
	clear(t.byStep)
}
