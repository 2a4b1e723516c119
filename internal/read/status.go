package read

import (
	"fmt"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/status"
)

// notableQuiet is how long a subscription must bring nothing before the status says so.
const notableQuiet = 30 * time.Second

// watch shows the feed in the status until stop is called. It samples the counters
// on a goroutine of its own, so that the rates fall while a turn is stuck.
func (f *feed) watch() (stop func()) {
	unwatch, stopped := status.Watch(f.addStatus), make(chan struct{})
	go func() {
		for tick := time.Tick(time.Second); ; {
			f.observeRates(time.Now())
			select {
			case <-tick:
			case <-stopped:
				return
			}
		}
	}()
	return sync.OnceFunc(func() {
		unwatch()
		close(stopped)
	})
}

func (f *feed) observeRates(now time.Time) (r status.Read) {
	r.Received, r.Acked = int64(metrics.Value(f.metrics.Received)), int64(metrics.Value(f.metrics.Acked))
	r.ReceivedPerSecond, r.AckedPerSecond = f.received.Observe(r.Received, now), f.acked.Observe(r.Acked, now)
	return r
}

// addStatus adds the feed to r. It runs on any goroutine, and must not wait for a
// turn, which may be stuck.
func (f *feed) addStatus(r *status.Report) {
	read := f.observeRates(r.Time)
	read.Subscription, read.Watermark, read.Unacked = f.Name(), f.clock.Status(r), f.ledger.Status(r)
	r.AddRead(read)
	if quiet, _ := f.Quiet(); quiet >= notableQuiet {
		why := "If some should have, look at the producers."
		if f.TopicDeleted() {
			why = "Its topic was deleted, so none will: delete the subscription, and create it again."
		}
		r.Add(status.Problem{
			Kind: status.SilentInput, Since: r.Time.Add(-quiet), Subscription: f.Name(),
			What: fmt.Sprintf("No message has come from %s for %s, although Pub/Sub answers. %s", f.Name(), status.Span(quiet), why),
		})
	}
}
