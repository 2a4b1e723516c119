package subscriber

import (
	"fmt"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

var tenKB = connector.Message{Data: make([]byte, 10_000)}

// drain reads as a pipeline does, for at most d: it takes all that comes, and
// acks it after each turn. each is given every message.
func (r *rig) drain(d time.Duration, each func(connector.Message)) (mostStreams int) {
	r.t.Helper()
	answered := false // A source is not ready until its first response is whole.
	for end := time.Now().Add(d); time.Now().Before(end) && r.stats().Backlog > 0 && !r.t.Failed(); {
		var leases []*Lease
		for range 4 {
			r.pass(25 * time.Millisecond)
			for batch, err := r.Take(); err != nil || batch.Lease != nil; batch, err = r.Take() {
				r.must(err)
				leases, answered = append(leases, batch.Lease), true
				for _, m := range batch.Messages {
					each(m)
				}
			}
			s := r.stats()
			r.want(s.Outstanding <= r.config.MaxMessages, "the streams together to keep to the flow control")
			r.want(r.quiet() == 0 && (!answered || !r.inOutage()), "no quiet and no outage")
			mostStreams = max(mostStreams, s.OpenStreams)
		}
		r.Ack(leases...)
	}
	return mostStreams
}

func ignore(connector.Message) {}

func TestStreamsGrowWithABacklogAndShrinkWhenItIsGone(t *testing.T) {
	withRig(t, Config{MaxMessages: 800}, nil, func(r *rig) {
		r.broker.CapStreams(broker.ServiceStreamRate)
		r.must(r.broker.Preload(topic, 12_000, tenKB))
		most := r.drain(4*time.Second, ignore)
		r.want(most == 8 && r.stats().Acked == 12_000 && r.stats().Redelivered == 0, "the most streams that fit, and in 4 s what takes one stream 12 s")
		r.readFor(30 * time.Second)
		r.want(r.stats().OpenStreams == 1, "one stream again")
		r.want(r.quiet() > 28*time.Second, "the quiet to go on meanwhile")
	})
}

func TestStreamsFindALowerLimitAndKeepEachKeyInOrder(t *testing.T) {
	withRig(t, Config{MaxMessages: 400}, &pubsubpb.Subscription{EnableMessageOrdering: true}, func(r *rig) {
		r.broker.CapStreams(500_000)
		for i := range 10_000 {
			m := connector.Message{Data: fmt.Appendf(nil, "%01000d", i), OrderingKey: fmt.Sprint(i % 50)}
			r.must(r.broker.Publish(t.Context(), topic, m))
		}
		last := map[string]string{}
		most := r.drain(time.Minute, func(m connector.Message) {
			if string(m.Data) <= last[m.OrderingKey] {
				t.Fatalf("key %s is out of order", m.OrderingKey)
			}
			last[m.OrderingKey] = string(m.Data)
		})
		r.want(most == 4 && r.stats().Acked == 10_000, "four streams, and all acked")
	})
}

func TestStreamsDoNotGrowWhereTheyAreNotTheLimit(t *testing.T) {
	withRig(t, Config{Streams: 2}, nil, func(r *rig) {
		r.broker.CapStreams(broker.ServiceStreamRate)
		r.must(r.broker.Preload(topic, 4000, tenKB))
		r.want(r.drain(time.Minute, ignore) == 2, "the number that was fixed")
	})
	withRig(t, Config{}, nil, func(r *rig) {
		r.link.bytesPerSecond.Store(2_000_000)
		r.must(r.broker.Preload(topic, 4000, tenKB))
		r.want(r.drain(time.Minute, ignore) <= 2, "one try at most on a narrow link")
	})
	withRig(t, Config{MaxBytes: 16 << 20}, nil, func(r *rig) {
		r.broker.CapStreams(broker.ServiceStreamRate)
		r.must(r.broker.Preload(topic, 4000, tenKB))
		_, _ = r.Take()
		r.pass(time.Minute)
		r.want(r.stats().StreamsOpened == 1, "one stream for a reader that takes nothing")
	})
}

func TestAMessageThatIsKeptDoesNotHoldUpAChangeOfStreams(t *testing.T) {
	withRig(t, Config{MaxMessages: 200}, nil, func(r *rig) {
		r.broker.CapStreams(broker.ServiceStreamRate)
		r.publish(1)
		r.takeAll()
		r.must(r.broker.Preload(topic, 3000, tenKB))
		r.want(r.drain(5*time.Second, ignore) == 2, "two streams")
		r.readFor(30 * time.Second)
		r.publish(1)
		r.want(r.readFor(time.Second) == 1 && r.stats().OpenStreams == 1 && r.stats().Backlog == 1, "reading to go on, on one")
	})
}

func TestAStreamKeepsOnlyALittleAheadOfABusyReader(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.must(r.broker.Preload(topic, 8000, tenKB))
		for range 20 {
			batch, _ := r.Take()
			r.Ack(batch.Lease)
			r.pass(10 * time.Millisecond)
			r.want(metrics.Value(r.metrics.HeldBytes) < 2*readAhead, "little read ahead")
		}
		r.pass(time.Minute)
		r.want(metrics.Value(r.metrics.HeldBytes) > 50e6 && r.stats().Expired == 0, "all that was sent read and leased, once the reader stalls")
	})
}
