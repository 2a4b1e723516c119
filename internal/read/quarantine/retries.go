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
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/deadletters"
	"github.com/beampubsub/beampubsub/internal/message/outage"
	"github.com/beampubsub/beampubsub/internal/message/recovered"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// Most failures need no restart. The element is kept under a Call hold, as process.Map
// keeps one, and the step that failed gets it again at the end of later turns.

// stepPatience is shorter than that of process.Map, since each retry holds up the read.
var stepPatience = outage.Patience{Retries: 4, Backoff: 100 * time.Millisecond}

// longestRetries bounds the time that a turn spends on retries, but for the last that it begins.
const longestRetries = 200 * time.Millisecond

// retries are the elements that wait for one step.
type retries struct {
	name    string
	guard   outage.Guard
	report  outage.Report
	waiting []*retry
	lastTry time.Time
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

// A catcher is a turn's part in the retries.
type catcher struct {
	bundle  *worker.Bundle
	tickets *acks.Turn
	steps   map[string]*catch.Step
	// current is the message that the read is emitting, and digest what it held before.
	current *connector.Message
	digest  uint64
	// retrying is being tried again. lastChance lets its failure restart the job.
	retrying   *retry
	lastChance bool
}

// Catch makes the failures of the steps that are fused with output cost no restart, where that is safe.
func (q *Quarantine) Catch(b *worker.Bundle, tickets *acks.Turn, output exec.ElementProcessor) {
	q.catcher = catcher{bundle: b, tickets: tickets}
	q.steps = catch.Behind(output, func(id string) bool { return tickets.Steps[id].Retriable }, q.keep)
}

// keep is a [catch.Handler].
func (q *Quarantine) keep(step *catch.Step, element *exec.FullValue) func(error, bool) {
	m := q.tickets.Emitting.Message
	if m == nil || !q.canKeep(m) {
		return nil
	}
	var asMessage *connector.Message
	if own, is := element.Elm.(connector.Message); is {
		asMessage = &own
	}
	hold := q.tickets.HoldForCall(q.tickets.Step(step.PID), asMessage, -1)
	if hold == nil {
		return nil
	}
	r := &retry{element: *element, message: m, hold: hold}
	if r.element.Windows = slices.Clone(element.Windows); q.retrying != nil && q.retrying.message == m {
		r.record = q.retrying.record
	}
	return func(cause error, panicked bool) {
		if panicked {
			recovered.Log(cause, m.ID)
		}
		s, now := q.retriesOf(step), time.Now()
		metrics.ForProcess(s.name).Errors.Inc()
		r.blamed = s.guard.Failed(&r.record, stepPatience, cause, now, now) == outage.Blamed
		r.due, r.detail = now.Add(stepPatience.Wait(&r.record)), s.name+" failed: "+cause.Error()
		s.waiting = append(s.waiting, r)
		s.report.Update(&s.guard, cause, now)
	}
}

func (q *Quarantine) canKeep(m *connector.Message) bool {
	switch {
	case !q.tickets.InTurn() || q.onTrial != nil || q.lastChance:
		return false
	case m.OrderingKey != "" && !acks.OrderOf(q.bundle, m.Subscription).Unordered.Load():
		return false // The rest of its key would overtake it.
	case m == q.current && digestOf(m) != q.digest:
		return false // Only a restart brings it again as it came.
	default:
		// A duplicate's ack may be this message's too, which would then never reach its policy's topic.
		return q.deadLetters.Topic != "" || m.DeliveryAttempt > 0 && !q.RemovesDuplicates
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

// retriesOf also tells the step's guard of the elements that have passed since the last call.
func (q *Quarantine) retriesOf(step *catch.Step) *retries {
	s := q.retries[step.PID]
	if s == nil {
		name := path.Base(step.Fn.Name())
		s = &retries{name: name, report: outage.Report{Name: name}}
		q.retries[step.PID] = s
	}
	if now := time.Now(); step.Passed > 0 {
		step.Passed = 0
		s.guard.Succeeded(now, now)
		s.report.Update(&s.guard, nil, now)
	}
	return s
}

// Retry is for the end of a turn. It gives each step the elements that are due again, and puts the
// messages of those that are to blame where failures go. An error of a step is returned as it is.
func (q *Quarantine) Retry(ctx context.Context, letters *deadletters.Group) error {
	defer func() { q.retrying, q.lastChance = nil, false }()
	deadline := time.Now().Add(longestRetries)
	for _, step := range q.steps {
		s := q.retriesOf(step)
		waiting := s.waiting
		s.waiting = nil
		var later []*retry
		for _, r := range waiting {
			var err error
			switch now := time.Now(); {
			case r.blamed:
				err = q.setAside(ctx, r, s.name, letters)
			case now.Before(r.due) || now.After(deadline) || now.Sub(s.lastTry) < s.guard.Pause(true, now):
				later = append(later, r)
			default:
				s.lastTry, err = now, q.tryAgain(ctx, step, r)
			}
			if err != nil {
				return err
			}
		}
		s.waiting = append(later, s.waiting...)
	}
	return nil
}

func (q *Quarantine) tryAgain(ctx context.Context, step *catch.Step, r *retry) error {
	// What its Setup opened may be broken, and only a restart runs that again.
	q.retrying, q.lastChance = r, step.Fn.SetupFn() != nil && q.retriesOf(step).guard.Unexplained(&r.record, time.Now())
	if q.tickets.EmitCall(r.message, r.hold, &r.element.Pane) {
		if m, is := r.element.Elm.(connector.Message); is {
			q.tickets.Emitting.Data = m.Data
		}
		if err := step.ProcessElement(ctx, &r.element); err != nil {
			return err
		}
	}
	q.tickets.FinishCall(r.hold)
	q.tickets.Emitting = acks.Origin{}
	q.retriesOf(step) // A success ends an outage at once.
	return nil
}

func (q *Quarantine) setAside(ctx context.Context, r *retry, step string, letters *deadletters.Group) error {
	m := r.message
	metrics.ForProcess(step).Failed.Inc()
	if q.deadLetters.Topic == "" {
		q.suspects.adopt(messageID{m.Subscription, m.ID}, suspect{failedAt: time.Now(), detail: r.detail, blamed: true})
		q.tickets.RefuseCall(r.hold)
		return nil
	}
	q.tickets.FinishCall(r.hold) // The turn waits for its letters.
	logLetter(m, q.deadLetters.Topic, r.detail)
	return letters.Add(ctx, connector.Failure{Message: *m, Reason: connector.Unprocessable, Detail: r.detail}, metrics.ForSink(q.deadLetters.Topic))
}

// DropRetries is for when their messages are handed back.
func (q *Quarantine) DropRetries() {
	for _, s := range q.retries {
		s.report.Close()
	}
	clear(q.retries)
}
