package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/filter"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// Redrive publishes dead letters again, ours and the service's, and acks each
// record once its message is published.
type Redrive struct {
	Policy
	Reading
	// Publisher's topic, if set, takes every message. Otherwise each goes to the
	// topic that refused it, or else to the one that it was read from.
	Publisher publisher.Config
	// Filter picks the records to redrive. The others stay in the subscription.
	Filter filter.Filter
	// DryRun, if set, is given a table of what would be redriven. Nothing is then
	// published or acked.
	DryRun io.Writer
}

// redriving is a Redrive under way.
type redriving struct {
	Redrive
	kept   map[string]bool // By the ID of the record.
	routes *routes
	copies *copies
	tally  tally
}

// Run redrives until the subscription is idle or ctx ends. A record that cannot
// be redriven stays in the subscription, and Run's error counts those.
func (r Redrive) Run(ctx context.Context) error {
	// A refused message only stays in the subscription, so a long run of refusals
	// does no harm.
	r.Publisher.MaxRefusals = publisher.Off
	if r.DryRun != nil {
		r.UntilIdle = cmp.Or(r.UntilIdle, DefaultLookIdle)
	}
	state := &redriving{Redrive: r, kept: map[string]bool{}, routes: newRoutes(r.Publisher), copies: newCopies()}
	switch err := r.run(ctx, state.attempt); {
	case r.DryRun == nil:
		return errors.Join(err, state.tally.failure(r.Subscription))
	case err != nil:
		return err
	case ctx.Err() != nil:
		slog.Warn("stopped before the subscription was idle, so there may be more dead letters than were counted")
	}
	return state.tally.print(r.DryRun)
}

func (r *redriving) attempt(a *attempt) error {
	to, err := a.openPublisher(r.Publisher)
	if err != nil {
		return err
	}
	from, err := a.openIntake(r.Reading)
	if err != nil {
		return err
	}
	for {
		batches, err := gather(a.stopping, from, min(limits.RequestMessages, r.atOnce(r.Publisher.Rate)))
		if err != nil {
			return err
		}
		if len(batches) == 0 {
			if from.keeping {
				slog.Warn("the subscription is ordered, so the records that stay in it may hide later ones of their ordering keys")
			}
			return nil
		}
		if err := r.send(a, from, to, batches); err != nil {
			return err
		}
	}
}

// gather waits for a batch, and adds those that are ready, up to so many messages.
func gather(ctx context.Context, from *intake, room int) (batches []subscriber.Batch, err error) {
	batch, err := from.next(ctx)
	for ; len(batch.Messages) > 0; batch, err = from.Take() {
		batch = from.PutBack(batch, room)
		batches = append(batches, batch)
		if room -= len(batch.Messages); room == 0 {
			break
		}
	}
	return batches, err
}

// send publishes the messages in the batches, and settles each record.
func (r *redriving) send(a *attempt, from *intake, to *publisher.Publisher, batches []subscriber.Batch) error {
	bundle := to.Begin(accumulator.Wants{Published: true, Failures: true, Stopping: a.stopping.Done()})
	defer bundle.End()
	repeats, err := r.appendAll(a, from, to, bundle, batches)
	err = cmp.Or(bundle.Wait(a.working), err)

	finished := map[string]bool{}
	for _, outcome := range bundle.Take() {
		if l := outcome.Tag.(*letter); outcome.Reason == "" {
			finished[l.recordID], a.progressed = true, true
			r.copies.add(l, outcome.Message.ID)
		} else {
			r.keep(l, &obstacle{stillRefused, fmt.Errorf("it is still %s for topic %.300q: %s", outcome.Reason, outcome.Message.Topic, outcome.Detail)})
		}
	}
	for _, batch := range batches {
		// A record that is neither finished nor kept is held too, and so is handed
		// back as the attempt ends.
		from.issue(batch, acks.Publish, func(i int) bool {
			id := batch.Messages[i].ID
			return r.kept[id] || !finished[id] && (!repeats[id] || err != nil)
		}).Release()
	}
	return err
}

// appendAll gives the bundle each message that can go back, until a stop. It
// returns the IDs of the records that only repeat a message.
func (r *redriving) appendAll(a *attempt, from *intake, to *publisher.Publisher, bundle *accumulator.Group, batches []subscriber.Batch) (repeats map[string]bool, err error) {
	repeats = map[string]bool{}
	for _, batch := range batches {
		for _, record := range batch.Messages {
			switch l, err := r.choose(a.stopping, to, record); {
			case a.stopping.Err() != nil:
				return repeats, nil
			case err != nil:
				return repeats, err
			case l == nil:
			case isRepeat(from, l):
				repeats[record.ID] = true
			default:
				if err := bundle.Append(a.working, &l.Message, nil, l); err != nil {
					return repeats, err
				}
			}
		}
	}
	return repeats, nil
}

// choose returns the letter in a record, addressed, or nil if the record stays.
func (r *redriving) choose(ctx context.Context, to *publisher.Publisher, record connector.Message) (*letter, error) {
	if r.kept[record.ID] {
		return nil, nil
	}
	l, err := openLetter(record)
	if !r.Filter.MatchesLookup(l.attribute) {
		r.kept[record.ID] = true
		metrics.ForSource(r.Subscription).Filtered.Inc()
		return nil, nil
	}
	if err == nil {
		err = r.routes.address(ctx, to, l)
	}
	if err == nil && r.copies.has(l) {
		err = &obstacle{failedAgain, fmt.Errorf("its message was redriven, and has failed again (%.200q): mend the cause first", cmp.Or(l.detail, l.cause))}
	}
	if stays, ok := errors.AsType[*obstacle](err); ok || err == nil && r.DryRun != nil {
		r.keep(l, stays)
		return nil, nil
	}
	return l, err
}

// isRepeat reports whether l's topic has been sent a message with the same ID
// attribute. The message's own ID is no guide: all messages that a pipeline
// made of one input may share it.
func isRepeat(from *intake, l *letter) bool {
	key := connector.Message{ID: l.recordID}
	if id := l.Attributes[from.IDAttribute]; id != "" {
		key.Attributes = map[string]string{from.IDAttribute: l.Topic + " " + id}
	}
	return from.isDuplicate(&key)
}

// keep leaves a record in the subscription. Only a dry run does so with no obstacle.
func (r *redriving) keep(l *letter, why *obstacle) {
	if !r.kept[l.recordID] {
		r.kept[l.recordID] = true
		r.tally.add(l, why)
	}
}
