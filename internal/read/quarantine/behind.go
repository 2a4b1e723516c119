package quarantine

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec"
	"github.com/googleapis/gax-go/v2"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/catch"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// Behind is the quarantine of the step that removes a read's redeliveries, to which
// the steps of an exact job are fused. It lasts for one bundle, and retries failed
// elements at the bundle's end. Unlike a reader it cannot keep a message back for a
// trial. So across restarts it blames a message on which a step fails twice while
// others pass.
type Behind struct {
	bundle      *worker.Bundle
	emitting    *acks.Origin
	key         string
	deadLetters publisher.Config

	// retrier belongs to the subtask. catching says that it has begun this bundle.
	retrier  *retrier
	catching bool

	suspects *suspects
	caution
	began time.Time
	// emitted are the bundle's messages so far, and hasPlace says that they have somewhere to go if they fail.
	emitted  []messageID
	hasPlace bool
	// detail says how a step has failed, if that is known.
	detail string
}

// BehindOf returns the quarantine of a bundle, which knows the suspects of earlier attempts in this process.
func BehindOf(b *worker.Bundle, readKey string, deadLetters publisher.Config) *Behind {
	q := worker.Local[Behind](b, readKey)
	if q.bundle == nil {
		*q = Behind{
			bundle: b, emitting: &acks.Of(b).Emitting, key: readKey, deadLetters: deadLetters,
			suspects: worker.Lasted[suspects](b, readKey+"/behind"), began: time.Now(), detail: "a step behind process.Map failed",
		}
		q.retrier = worker.Shared[retrier](b, readKey+"/"+b.Task())
		q.caution = q.suspects.caution(q.began)
		b.OnEnd(q.end)
	}
	return q
}

// Pass calls emit, unless m is to blame for failures and has a dead-letter topic to go to.
func (q *Behind) Pass(ctx context.Context, m *connector.Message, emit func()) (err error) {
	id := messageID{m.Subscription, m.ID}
	if q.anySuspects && q.deadLetters.Topic != "" {
		if known, _ := q.suspects.look(id); known.blamed {
			return worker.Fail(sendLetter(ctx, q.key, q.deadLetters, m, known.detail))
		}
	}
	if q.deadLetters.Topic != "" {
		q.catch(ctx)
		q.retrier.beforeEmit(m)
	}
	defer q.accuseIfPanicking(&err)
	q.emitted, q.hasPlace, *q.emitting = append(q.emitted, id), m.DeliveryAttempt > 0 || q.deadLetters.Topic != "", acks.Origin{Message: m}
	emit()
	q.emitting.Message = nil
	return nil
}

// accuseIfPanicking turns a step's panic into an error that names the message. It
// must be deferred.
func (q *Behind) accuseIfPanicking(err *error) {
	if panicked := recover(); panicked != nil {
		step, cause, trace := FailureOf(panicked, q.emitting)
		q.detail = step + " failed: " + cause
		m := q.emitting.Message
		*err = fmt.Errorf("%w\n%s", worker.Fail(accusation(messageID{m.Subscription, m.ID}, step, cause, q.hasPlace)), trace)
	}
}

func (q *Behind) catch(ctx context.Context) {
	if q.catching {
		return
	}
	if table := rows.TableOf(ctx); table != nil {
		q.catching = true
		q.retrier.beginBundle(q.bundle, func(id string) bool { return table.Steps[id].Retriable },
			func(*catch.Step, *exec.FullValue, *connector.Message) (*acks.Hold, bool) { return nil, q.catching })
	}
}

// longestFinish is how long a bundle retries. In an outage the job then restarts.
const longestFinish = 6 * time.Second

// Finish is for the end of the bundle. It returns once each element that has failed has passed, or has a dead letter.
func (q *Behind) Finish(ctx context.Context) (err error) {
	defer func() { q.catching = false }() // A step behind process.Map can still fail.
	defer q.accuseIfPanicking(&err)
	for began := time.Now(); q.catching && !q.retrier.idle(); {
		if err := gax.Sleep(ctx, stepPatience.Backoff/2); err != nil {
			return err
		}
		if err := q.retrier.round(ctx, time.Since(began) > longestFinish, func(r *retry) error {
			return worker.Fail(sendLetter(ctx, q.key, q.deadLetters, r.message, r.detail))
		}); err != nil {
			if step, cause, found := worker.StepErrorIn(err.Error()); found {
				q.detail = step + " failed: " + cause
			}
			return err
		}
	}
	return nil
}

// end judges the bundle. A step that makes calls emits a message's result later, so
// only now is it known which message has failed.
func (q *Behind) end(succeeded bool) {
	now := time.Now()
	if succeeded {
		for i := 0; q.anySuspects && i < len(q.emitted); i++ {
			q.suspects.forget(q.emitted[i])
		}
		q.suspects.passed(len(q.emitted), q.began, now)
		return
	}
	q.retrier.DropRetries()
	at := slices.IndexFunc(q.emitted, func(m messageID) bool { return q.emitting.Message != nil && m.id == q.emitting.Message.ID })
	if at < 0 {
		return
	}
	culprit, passed := q.emitted[at], at
	if q.emitting.Nth > 0 { // Results come in their own order.
		passed = q.emitting.Nth - 1
	}
	q.suspects.passed(passed, q.began, now)
	q.suspects.failed(culprit, q.detail, passed, now)
	if known, _ := q.suspects.look(culprit); known.blamed && q.hasPlace {
		// Only a reader can leave the message to a dead-letter policy.
		readersSuspects(q.bundle, q.key).adopt(culprit, known)
	}
}

// FailureOf says which step has failed and why. Beam passes a step's failure through
// emit as a panic. It panics again unless the message that is being emitted may be
// at fault.
func FailureOf(panicked any, emitting *acks.Origin) (step, cause, trace string) {
	trace = worker.PanicText(panicked)
	if emitting.Message == nil || worker.FailureIn(trace) != nil {
		panic(panicked) // No message is at fault: the failure is the connector's own, an assertion's, or outside any emit.
	}
	step, cause, returned := worker.StepErrorIn(trace)
	if !returned {
		return worker.PanickedStep(), trace, string(debug.Stack())
	}
	return step, cause, trace
}
