// Package quarantine finds the one message on which a step fails, or that kills the process.
//
// Where it can, it retries the step while the job runs on: see retrier.go. Otherwise
// the job fails, and the quarantine makes the restart useful. When the suspect
// message comes again, it is kept back and tried in a turn of its own. If it fails
// there too, it goes to the dead-letter topic, or is left to the dead-letter policy.
package quarantine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/deadletters"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/read/inhand"
)

// A Quarantine belongs to one reader, and is for the goroutine that runs its turns.
type Quarantine struct {
	// OnRid is called for each message that is sent to the dead-letter topic, or left to
	// the dead-letter policy. Set it before the first turn.
	OnRid func(*connector.Message)
	// RemovesDuplicates says that the read has an IDAttribute.
	RemovesDuplicates bool

	// key and deadLetters say where dead letters go. Their topic may be empty.
	key         string
	deadLetters publisher.Config

	suspects *suspects
	waiting  []*suspectInHand
	// onTrial is the message that is being tried alone, since trialBegan.
	onTrial    *messageID
	trialBegan time.Time
	// hasPolicy says which subscriptions have a dead-letter policy.
	hasPolicy map[string]bool
	// notes are by subscription.
	notes map[string]*inhand.Note
	retrier

	// Of the current turn.
	caution
	began time.Time
}

// suspectInHand is a suspect that has been received, and waits for its trial.
type suspectInHand struct {
	from  *acks.Ledger
	batch subscriber.Batch // of one message
	// blocks says that no other message may overtake the suspect.
	blocks bool
}

func (s *suspectInHand) id() messageID { return messageID{s.from.From.Name(), s.batch.Messages[0].ID} }

// New returns the quarantine of a reader of a read, which knows the suspects of earlier attempts.
func New(b *worker.Bundle, readKey string, deadLetters publisher.Config) *Quarantine {
	return &Quarantine{
		key: readKey, deadLetters: deadLetters, suspects: readersSuspects(b, readKey),
		hasPolicy: map[string]bool{}, notes: map[string]*inhand.Note{},
	}
}

// Watch must be called for each subscription before a turn takes from it.
func (q *Quarantine) Watch(subscription string, note *inhand.Note) {
	if q.notes[subscription] = note; q.deadLetters.Topic != "" {
		note.Begin()
	}
}

// readersSuspects are those of all of a read's readers in this process, since a
// message can come again to any reader.
func readersSuspects(b *worker.Bundle, readKey string) *suspects {
	return worker.Lasted[suspects](b, readKey)
}

// BeginTurn must come first in each turn.
func (q *Quarantine) BeginTurn() {
	q.began = time.Now()
	q.caution = q.suspects.caution(q.began)
}

// Trial returns the suspect that this turn must emit alone, or a nil ledger.
func (q *Quarantine) Trial() (*acks.Ledger, subscriber.Batch) {
	for i := 0; i < len(q.waiting) && !q.resting && q.onTrial == nil; i++ {
		s := q.waiting[i]
		if m, _ := q.suspects.look(s.id()); (s.blocks || !q.othersFirst) && q.began.Sub(m.failedAt) >= trialInterval {
			q.waiting = slices.Delete(q.waiting, i, i+1)
			q.onTrial, q.trialBegan = new(s.id()), q.began
			q.notes[q.onTrial.subscription].BeginTrial(&s.batch.Messages[0])
			return s.from, s.batch
		}
	}
	return nil, subscriber.Batch{}
}

// Waiting returns how many suspects await their trials, for which turns should be short.
func (q *Quarantine) Waiting() int { return len(q.waiting) }

// Full reports whether a turn that has taken so many messages may take no more.
func (q *Quarantine) Full(taken int) bool {
	return q.resting || q.onTrial != nil || q.turnLimit > 0 && taken >= q.turnLimit ||
		slices.ContainsFunc(q.waiting, func(s *suspectInHand) bool { return s.blocks })
}

// Take returns a subscription's next messages that are no suspects, for a turn that has taken so many.
func (q *Quarantine) Take(ctx context.Context, from *acks.Ledger, taken int) (subscriber.Batch, error) {
	sub := from.From
	for !q.Full(taken) {
		batch, err := sub.Take()
		if err != nil || len(batch.Messages) == 0 {
			return batch, err
		}
		q.hasPolicy[sub.Name()] = batch.Messages[0].DeliveryAttempt > 0
		n := len(batch.Messages)
		if q.turnLimit > 0 {
			n = min(n, q.turnLimit-taken)
		}
		note := q.notes[sub.Name()]
		note.Took(&batch.Messages[0])
		isSuspect := func(m connector.Message) bool {
			if accused, blamed := note.Knows(&m); accused {
				q.suspects.adopt(messageID{sub.Name(), m.ID}, suspect{failedAt: time.Now(), detail: inhand.Detail, blamed: blamed})
			}
			_, found := q.suspects.look(messageID{sub.Name(), m.ID})
			return found
		}
		if q.anySuspects || note.Accuses() {
			if i := slices.IndexFunc(batch.Messages[:n], isSuspect); i >= 0 {
				n = i
			}
		}
		if n > 0 {
			return sub.PutBack(batch, n), nil
		}
		if err := q.keepBack(ctx, &suspectInHand{from: from, batch: sub.PutBack(batch, 1)}); err != nil {
			return subscriber.Batch{}, err
		}
	}
	return subscriber.Batch{}, nil
}

func (q *Quarantine) keepBack(ctx context.Context, s *suspectInHand) error {
	id := s.id()
	hasPlace := q.hasPlaceForFailures(id.subscription)
	if m, _ := q.suspects.look(id); m.blamed && hasPlace {
		return q.getRidOf(ctx, s, m.detail)
	}
	// A suspect also blocks if failures have nowhere to go: the job must then fail on
	// it, and not run on past it.
	s.blocks = s.batch.Messages[0].OrderingKey != "" && s.from.From.Ordered() || !hasPlace
	q.waiting = append(q.waiting, s)
	return nil
}

func (q *Quarantine) hasPlaceForFailures(subscription string) bool {
	return q.hasPolicy[subscription] || q.deadLetters.Topic != ""
}

// EndTurn is for when a turn's bundle has ended. finished counts the messages that
// have been through every step in it, and unfinished says that calls are left.
func (q *Quarantine) EndTurn(succeeded bool, finished int, unfinished bool) {
	switch now := time.Now(); {
	case !succeeded:
		q.onTrial = nil // A runner may retry on this worker.
		q.DropRetries()
	case q.onTrial == nil:
		q.suspects.passed(finished, q.began, now)
		for _, note := range q.notes {
			note.Passed(finished)
		}
	case !unfinished:
		q.notes[q.onTrial.subscription].EndTrial()
		q.suspects.passed(1, q.trialBegan, now)
		q.suspects.forget(*q.onTrial)
		q.onTrial = nil
	}
}

// Accuse makes a suspect of the message on which a step has failed, after passed
// others of its turn. It returns the error that says so.
func (q *Quarantine) Accuse(b *worker.Bundle, subscription, id string, passed int, step, cause string) error {
	promising := q.suspects.failed(messageID{subscription, id}, fmt.Sprintf("%s failed: %s", step, cause), passed, time.Now())
	hasPlace := q.hasPlaceForFailures(subscription)
	if hasPlace && promising {
		b.Job().Progress() // Each such restart brings the job nearer to running on.
	}
	return accusation(messageID{subscription, id}, step, cause, hasPlace)
}

func accusation(m messageID, step, cause string, hasPlace bool) error {
	fix := ""
	if !hasPlace {
		fix = "; to set such a message aside and go on, give the read source.DeadLetterTopic or the subscription a dead-letter policy"
	}
	return fmt.Errorf("%s failed: %.1000s (on message %q of %s)%s", step, cause, m.id, m.subscription, fix)
}

// mostDeliveryAttempts is the most that a dead-letter policy can allow.
const mostDeliveryAttempts = 100

// getRidOf sends a blamed message to the dead-letter topic, or else leaves it to the
// dead-letter policy.
func (q *Quarantine) getRidOf(ctx context.Context, s *suspectInHand, detail string) error {
	m := s.batch.Messages[0]
	if q.OnRid(&m); q.deadLetters.Topic == "" {
		return q.leaveToPolicy(s, detail)
	}
	_, hold := s.from.Issue(s.batch, acks.Publish)
	err := sendLetter(ctx, q.key, q.deadLetters, &m, detail)
	if hold.End(err == nil); err == nil {
		q.suspects.forget(s.id())
	}
	return err
}

func sendLetter(ctx context.Context, readKey string, to publisher.Config, m *connector.Message, detail string) error {
	letters := deadletters.Group{Key: readKey, Settings: to}
	defer letters.End()
	err := addLetter(ctx, &letters, m, detail)
	if err == nil {
		_, err = letters.Wait(ctx)
	}
	if err != nil {
		return fmt.Errorf("message %q: %w", m.ID, err)
	}
	return nil
}

func addLetter(ctx context.Context, letters *deadletters.Group, m *connector.Message, detail string) error {
	topic := letters.Settings.Topic
	logs.Warn("a message keeps failing, and goes to the dead-letter topic", "subscription", m.Subscription, "message", m.ID, "topic", topic, "why", fmt.Sprintf("%.1000s", detail))
	return letters.Add(ctx, connector.Failure{Message: *m, Reason: connector.Unprocessable, Detail: detail}, metrics.ForSink(topic))
}

// leaveToPolicy hands a message back each time that it comes, until the service forwards it.
func (q *Quarantine) leaveToPolicy(s *suspectInHand, detail string) error {
	m := s.batch.Messages[0]
	s.from.Refuse(s.batch)
	if m.DeliveryAttempt > 2*mostDeliveryAttempts {
		return errs.Permanent(fmt.Errorf("message %q of %s fails (%s), and its dead-letter policy has not forwarded it after %d attempts: grant Pub/Sub's service account the roles that the policy needs, or give the read source.DeadLetterTopic",
			m.ID, m.Subscription, detail, m.DeliveryAttempt))
	}
	if before, found := q.suspects.with(s.id(), func(m *suspect) { m.handedBack = true }); found && !before.handedBack {
		logs.Warn("a message keeps failing, and is left to the subscription's dead-letter policy", "subscription", m.Subscription, "message", m.ID, "why", detail)
	}
	return nil
}
