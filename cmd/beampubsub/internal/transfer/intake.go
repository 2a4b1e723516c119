package transfer

import (
	"context"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// Reading says how to read a subscription.
type Reading struct {
	subscriber.Config
	// UntilIdle, if set, ends the read once the subscription has seemed empty for so long.
	UntilIdle time.Duration
	// IDAttribute, if set, removes duplicates.
	IDAttribute string
}

// intake is one attempt's read of a subscription.
type intake struct {
	*subscriber.Subscriber
	Reading
	ledger *acks.Ledger
	seen   *dedupe.Memory

	// keeping says that this read keeps messages that it will never ack, and that
	// may hold back others. The subscriber then never reports quiet, so the time
	// since the last batch stands in. An outage still cannot pass for idleness:
	// handing those messages back would fail.
	keeping bool
}

func (a *attempt) openIntake(r Reading) (*intake, error) {
	s, err := a.openSubscriber(r.Config)
	return &intake{Subscriber: s, Reading: r, ledger: &acks.Ledger{From: s}, seen: dedupe.New(r.IDAttribute, dedupe.DefaultHorizon)}, err
}

// next waits for a batch. It returns an empty one once ctx has ended or the
// subscription is idle.
func (in *intake) next(ctx context.Context) (subscriber.Batch, error) {
	var waitedEnough <-chan time.Time
	if in.keeping && in.UntilIdle > 0 {
		waitedEnough = time.After(in.UntilIdle)
	}
	for ctx.Err() == nil {
		batch, err := in.Take()
		if err != nil || len(batch.Messages) > 0 {
			return batch, err
		}
		if quiet, _ := in.Quiet(); in.UntilIdle > 0 && quiet >= in.UntilIdle {
			break
		}
		select {
		case <-in.Wake():
		case <-ctx.Done():
		case <-time.After(time.Second): // Take again, or the subscriber would park itself.
		case <-waitedEnough:
			return subscriber.Batch{}, nil
		}
	}
	return subscriber.Batch{}, nil
}

func (in *intake) isDuplicate(m *connector.Message) bool {
	if in.IDAttribute == "" {
		return false
	}
	_, seen := in.seen.Seen(m, 0, time.Now())
	if seen {
		metrics.ForSource(in.Subscription).Duplicates.Inc()
	}
	return seen
}

// issue puts a batch on a ticket, and returns its hold. Unwanted messages get a
// further hold that is never released. They stay leased until the end, since a
// message that is handed back comes again at once.
func (in *intake) issue(batch subscriber.Batch, reason acks.Reason, unwanted func(position int) bool) *acks.Hold {
	ticket, hold := in.ledger.Issue(batch, reason)
	for i := range batch.Messages {
		if unwanted(i) {
			ticket.HoldOne(i, acks.Unwanted)
			in.keeping = in.Ordered()
		}
	}
	return hold
}

// releaser gathers holds for a moment, so that messages that are written one by
// one do not cost a call each.
type releaser struct {
	mu    sync.Mutex
	holds []*acks.Hold
}

func (r *releaser) add(hold *acks.Hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holds = append(r.holds, hold); len(r.holds) == 1 {
		time.AfterFunc(10*time.Millisecond, r.flush)
	}
}

func (r *releaser) flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	acks.Release(r.holds...)
	r.holds = nil
}
