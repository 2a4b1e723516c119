package transfer

import (
	"context"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/metrics"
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
	seen *dedupe.Memory

	// keeping says that we keep messages that we will never ack, and that they
	// may hold back others. The subscriber then never calls itself quiet, so the
	// time since the last batch stands in. An outage still cannot pass for
	// idleness: handing those messages back would fail.
	keeping bool
}

func (a *attempt) openIntake(r Reading) (*intake, error) {
	s, err := a.openSubscriber(r.Config)
	return &intake{Subscriber: s, Reading: r, seen: dedupe.New(r.IDAttribute, dedupe.DefaultHorizon)}, err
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
		case <-time.After(time.Second): // A subscriber that is not read parks itself.
		case <-waitedEnough:
			return subscriber.Batch{}, nil
		}
	}
	return subscriber.Batch{}, nil
}

func (in *intake) isDuplicate(m *connector.Message) bool {
	if in.IDAttribute == "" || !in.seen.Seen(m, time.Now()) {
		return false
	}
	metrics.ForSource(in.Subscription).Duplicates.Inc()
	return true
}

// acker gathers leases for a moment, so that messages that are written one by
// one do not cost a call each.
type acker struct {
	from *intake

	mu     sync.Mutex
	leases []*subscriber.Lease
	used   bool
}

func (a *acker) add(lease *subscriber.Lease) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.leases, a.used = append(a.leases, lease), true; len(a.leases) == 1 {
		time.AfterFunc(10*time.Millisecond, func() { a.flush() })
	}
}

// flush acks what has gathered, and reports whether anything ever has.
func (a *acker) flush() (used bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.from.Ack(a.leases...)
	a.leases = nil
	return a.used
}
