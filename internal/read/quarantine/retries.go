package quarantine

import (
	"context"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/catch"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/deadletters"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/read/inhand"
)

// A reader keeps a failed element under a Call hold, as process.Map keeps one, and retries it at the end of later turns.

// Catch keeps the elements on which the turn's steps fail, where that is safe, so
// that a failure costs no restart. Call it at the start of a turn.
func (q *Quarantine) Catch(b *worker.Bundle) {
	holds := acks.Of(b)
	q.beginBundle(b, func(id string) bool { return holds.Step(id).Retriable }, q.holdForRetry)
}

func (q *Quarantine) holdForRetry(step *catch.Step, element *exec.FullValue, m *connector.Message) (*acks.Hold, bool) {
	if !q.holds.InTurn() || q.onTrial != nil || !q.canSetAside(m) {
		return nil, false
	}
	hold := q.holds.HoldForCall(q.holds.Step(step.PID), element.Elm, -1)
	return hold, hold != nil
}

// canSetAside reports whether m has somewhere to go if it keeps failing. A
// dead-letter policy alone will not do if the read removes duplicates, since a
// duplicate's ack could be m's too.
func (q *Quarantine) canSetAside(m *connector.Message) bool {
	return q.deadLetters.Topic != "" || m.DeliveryAttempt > 0 && !q.RemovesDuplicates
}

// Emit calls emit, which gives m to the steps.
func (q *Quarantine) Emit(m *connector.Message, note *inhand.Note, emit func()) {
	if q.canSetAside(m) {
		q.beforeEmit(m)
	}
	defer note.Hold(m, inhand.Steps).Release()
	emit()
}

// Retry tries the kept elements again, and sets aside those that are to blame. Call
// it at the end of a turn, and then wait for letters. It returns a step's error as
// it is.
func (q *Quarantine) Retry(ctx context.Context, letters *deadletters.Group) error {
	return q.round(ctx, false, func(r *retry) error {
		m := r.message
		if q.deadLetters.Topic == "" {
			q.suspects.adopt(messageID{m.Subscription, m.ID}, suspect{failedAt: time.Now(), detail: r.detail, blamed: true})
			q.holds.RefuseCall(r.hold)
			return nil
		}
		q.holds.FinishCall(r.hold)
		return addLetter(ctx, letters, m, r.detail)
	})
}
