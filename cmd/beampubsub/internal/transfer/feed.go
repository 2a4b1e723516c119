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

// feed is one attempt's read of a subscription.
type feed struct {
	*subscriber.Subscriber
	Reading
	seen *dedupe.Memory

	// keeping says that we keep messages that we will never ack, and that they
	// may hold back others. The subscriber then never calls itself quiet, so the
	// time since the last batch stands in. An outage still cannot pass for
	// idleness: handing those messages back would fail.
	keeping bool
}

func (a *attempt) openFeed(r Reading) (*feed, error) {
	s, err := a.openSubscriber(r.Config)
	return &feed{Subscriber: s, Reading: r, seen: dedupe.New(r.IDAttribute, dedupe.DefaultHorizon)}, err
}

// next waits for a batch. It returns an empty one once ctx has ended or the
// subscription is idle.
func (f *feed) next(ctx context.Context) (subscriber.Batch, error) {
	var waitedEnough <-chan time.Time
	if f.keeping && f.UntilIdle > 0 {
		waitedEnough = time.After(f.UntilIdle)
	}
	for ctx.Err() == nil {
		batch, err := f.Take()
		if err != nil || len(batch.Messages) > 0 {
			return batch, err
		}
		if quiet, _ := f.Quiet(); f.UntilIdle > 0 && quiet >= f.UntilIdle {
			break
		}
		select {
		case <-f.Wake():
		case <-ctx.Done():
		case <-time.After(time.Second): // A subscriber that is not read parks itself.
		case <-waitedEnough:
			return subscriber.Batch{}, nil
		}
	}
	return subscriber.Batch{}, nil
}

func (f *feed) isDuplicate(m *connector.Message) bool {
	if f.IDAttribute == "" || !f.seen.Seen(m, time.Now()) {
		return false
	}
	metrics.ForSource(f.Subscription).Duplicates.Inc()
	return true
}

// acker gathers leases for a moment, so that messages that are written one by
// one do not cost a call each.
type acker struct {
	from *feed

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
