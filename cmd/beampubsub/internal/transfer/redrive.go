package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
)

// Redrive publishes dead letters again, and acks each record once its message is published.
type Redrive struct {
	Policy
	Reading
	// Publisher's topic, if set, takes every message. Otherwise each goes to the
	// topic that refused it.
	Publisher publisher.Config
}

// fate is what is done with a record.
type fate int

const (
	handBack fate = iota // The attempt failed before its message was published.
	done
	// keep is for a record that cannot be redriven. It stays leased until the
	// end, since one that is handed back returns at once.
	keep
)

// redriving is a Redrive under way.
type redriving struct {
	Redrive
	kept map[string]bool // By the ID of the record.
	// missing has the topics that were looked up, and an error for each that is gone.
	missing map[string]error
	// copies has the hashed IDs of the messages that we published. A job that
	// fails on one again sends it back here, and it must not go round for ever.
	copies map[uint64]bool
	seed   maphash.Seed
}

// These bound memory. A copy that was forgotten goes round once more, and a
// topic is looked up again.
const (
	maxCopies = 2_000_000
	maxTopics = 10_000
)

// Run redrives until the subscription is idle or ctx ends. A record that cannot
// be redriven is logged once and stays in the subscription, and Run's error
// counts those.
func (r Redrive) Run(ctx context.Context) error {
	// What is refused goes nowhere, so a long run of refusals does no harm.
	r.Publisher.MaxRefusals = publisher.Off
	state := &redriving{r, map[string]bool{}, map[string]error{}, map[uint64]bool{}, maphash.MakeSeed()}
	err := r.run(ctx, state.attempt)
	if len(state.kept) > 0 {
		err = errors.Join(err, fmt.Errorf("%d of the records could not be redriven, and stay in %s: the lines above say why", len(state.kept), r.Subscription))
	}
	return err
}

func (r *redriving) attempt(a *attempt) error {
	to, err := a.openPublisher(r.Publisher)
	if err != nil {
		return err
	}
	from, err := a.openFeed(r.Reading)
	if err != nil {
		return err
	}
	for {
		batches, err := gather(a.stopping, from)
		if err != nil || len(batches) == 0 {
			return err
		}
		if err := r.send(a, from, to, batches); err != nil {
			return err
		}
	}
}

// gather waits for a batch, and adds those that are ready until they would fill a request.
func gather(ctx context.Context, from *feed) (batches []subscriber.Batch, err error) {
	batch, err := from.next(ctx)
	for messages := 0; len(batch.Messages) > 0; batch, err = from.Take() {
		batches = append(batches, batch)
		if messages += len(batch.Messages); messages >= limits.RequestMessages {
			break
		}
	}
	return batches, err
}

func (r *redriving) send(a *attempt, from *feed, to *publisher.Publisher, batches []subscriber.Batch) error {
	bundle := to.Begin(accumulator.Wants{Published: true, Failures: true})
	defer bundle.End()
	var err error
	for _, batch := range batches {
		for _, record := range batch.Messages {
			if m, ok := r.restore(a.working, to, record); ok && err == nil && !isRepeat(from, m, record.ID) {
				err = bundle.Append(a.working, &m, nil, record.ID)
			}
		}
	}
	err = cmp.Or(bundle.Wait(a.working), err)

	published := map[string]bool{}
	for _, outcome := range bundle.Take() {
		if id := outcome.Tag.(string); outcome.Reason == "" {
			published[id], a.progressed = true, true
			r.noteCopy(outcome.Message.ID)
		} else {
			r.keep(id, fmt.Errorf("it is still %s for topic %.300q: %s", outcome.Reason, outcome.Message.Topic, outcome.Detail))
		}
	}
	for _, batch := range batches {
		fates := make([]fate, len(batch.Messages))
		for i, record := range batch.Messages {
			switch {
			case r.kept[record.ID]:
				fates[i] = keep
			case err == nil || published[record.ID]:
				fates[i] = done
			}
		}
		leases := subscriber.Group(from.Subscriber, batch.Lease, fates)
		from.Ack(leases[done])
		if len(from.Hold(leases[keep])) > 0 {
			from.keeping = from.Ordered()
		}
	}
	return err
}

// restore returns the message in a record, addressed, unless the record is to be kept.
func (r *redriving) restore(ctx context.Context, to *publisher.Publisher, record connector.Message) (m connector.Message, ok bool) {
	if r.kept[record.ID] {
		return m, false
	}
	letter, err := deadletter.Decode(record)
	m = letter.Message
	m.Topic = cmp.Or(r.Publisher.Topic, m.Topic)
	switch {
	case err != nil:
	case letter.Reason == connector.Unencodable:
		err = fmt.Errorf("it holds a print of an element that never became a message (%.200q)", letter.Detail)
	case m.Topic == "":
		err = fmt.Errorf("its message was %.40q before it had a topic: give one with --topic", letter.Reason)
	case r.copies[maphash.String(r.seed, letter.Message.ID)]:
		err = fmt.Errorf("its message was redriven, and has failed again (%.200q): mend the cause first", letter.Detail)
	case r.Publisher.Topic == "":
		err = r.lookUp(ctx, to, m.Topic)
	}
	if err != nil {
		r.keep(record.ID, err)
	}
	return m, err == nil
}

// lookUp finds out a topic that is gone before a publish does, which would fail
// the records of all other topics with it.
func (r *redriving) lookUp(ctx context.Context, to *publisher.Publisher, topic string) error {
	err, known := r.missing[topic]
	if !known {
		if len(r.missing) == maxTopics {
			clear(r.missing)
		}
		if _, err = names.Topic("", topic); err == nil {
			err = to.Missing(ctx, topic)
		}
		r.missing[topic] = err
	}
	return err
}

// isRepeat reports whether m's topic has been sent a message with its ID
// attribute. The message's own ID says nothing: all that a pipeline made of one
// input may share it.
func isRepeat(from *feed, m connector.Message, recordID string) bool {
	key := connector.Message{ID: recordID}
	if id := m.Attributes[from.IDAttribute]; id != "" {
		key.Attributes = map[string]string{from.IDAttribute: m.Topic + " " + id}
	}
	return from.isDuplicate(&key)
}

func (r *redriving) noteCopy(id string) {
	if len(r.copies) == maxCopies {
		clear(r.copies)
	}
	r.copies[maphash.String(r.seed, id)] = true
}

func (r *redriving) keep(id string, why error) {
	if !r.kept[id] {
		r.kept[id] = true
		slog.Warn("a record cannot be redriven, and stays in the subscription", "messageId", id, "why", why.Error())
	}
}
