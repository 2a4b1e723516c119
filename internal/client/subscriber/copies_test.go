package subscriber

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// wantNothingLeft checks the accounts once every lease has ended.
func (r *rig) wantNothingLeft() {
	r.t.Helper()
	r.pass(copiesWithin + time.Second)
	r.mu.Lock()
	defer r.mu.Unlock()
	if held := metrics.Value(r.metrics.HeldMessages) + metrics.Value(r.metrics.HeldBytes); held != 0 || len(r.copies.byOriginal)+len(r.copies.index) > 0 {
		r.t.Errorf("the gauges add up to %v, with %+v", held, r.copies)
	}
	for _, sl := range r.pull.slots {
		if st := sl.stream; st.unsettled != (load{}) || st.setAside != (load{}) || sl.active != (load{}) {
			r.t.Errorf("a stream counts %v unsettled, %v held and %v active", st.unsettled, st.setAside, sl.active)
		}
	}
}

func TestAHeldMessageThatComesAgainIsReadOnce(t *testing.T) {
	for name, sub := range map[string]*pubsubpb.Subscription{
		"plain": {}, "exactly-once": {EnableExactlyOnceDelivery: true}, "ordered, without keys": {EnableMessageOrdering: true},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Config{MaxMessages: 100}, sub, func(r *rig) {
				r.publish(1000)
				held, first := r.holdFor(5*time.Minute, nil)
				rejoined, again := metrics.Value(r.metrics.Rejoined), 0
				for range maxCopies + 2 {
					r.broker.ExpireLeases("")
					r.publish(10)
					more, n := r.holdFor(3*time.Minute, nil)
					held, again = append(held, more...), again+n
				}
				s := r.stats()
				r.want(first == 1000 && again == 40, "only new messages read")
				r.want(s.Redelivered == 4060 && metrics.Value(r.metrics.Rejoined) == rejoined+4060, "each copy counted, and kept until the next expiry")
				r.want(s.Acked == 0 && s.Outstanding == 1040, "no copy acked before its original")
				r.Ack(held...)
				r.want(r.stats().Acked == 1040 && r.stats().Backlog == 0, "all acked")
				r.wantNothingLeft()
			})
		})
	}
}

func TestACopyFollowsItsOwnPartOfABatch(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.publish(6)
		_, _ = r.Take()
		r.pass(time.Second)
		r.broker.ExpireLeases("")
		r.pass(tick)
		batch, _ := r.Take()
		batch = r.PutBack(batch, 4)
		groups := Group(r.Subscriber, batch.Lease, []string{"even", "odd", "even", "odd"})
		r.Ack(groups["odd"])
		r.want(r.stats().Redelivered == 6 && r.stats().Acked == 2, "the copies of 1 and 3 acked")
		r.StartOver(groups["even"])
		var texts []string
		for range 4 {
			r.pass(time.Second)
			batch, _ := r.Take()
			for _, m := range batch.Messages {
				texts = append(texts, string(m.Data))
			}
			r.Ack(batch.Lease)
		}
		slices.Sort(texts)
		r.want(slices.Equal(texts, []string{"0", "2", "4", "5"}), "what was handed back read again at once")
		r.wantNothingLeft()
	})
}

func TestCopiesThatArriveTogetherAfterASilenceAreReadOnce(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.readFor(2 * time.Second)
		silence := r.broker.Silence()
		r.publish(5)
		r.pass(12 * time.Second)
		silence.Heal()
		leases, n := r.takeAll()
		r.Ack(leases...)
		r.want(n == 5 && r.stats().Redelivered == 5 && r.stats().Acked == 5, "five read and acked")
	})
}

func TestAMessageThatIsLetGoIsReadAgain(t *testing.T) {
	withRig(t, Config{MaxLease: 2 * time.Minute}, nil, func(r *rig) {
		r.publish(3)
		r.holdFor(time.Second, nil)
		r.broker.ExpireLeases("")
		_, early := r.holdFor(time.Minute, nil)
		r.want(early == 0 && r.stats().Acked == 0, "the copies neither read nor acked")
		r.want(r.readFor(3*time.Minute) == 3 && r.stats().Acked == 3, "them read once they are let go")
		r.wantNothingLeft()
	})
}

func TestARepeatedRunOfAKeyIsReadWhole(t *testing.T) {
	withRig(t, Config{}, &pubsubpb.Subscription{EnableMessageOrdering: true}, func(r *rig) {
		r.must(r.broker.Publish(t.Context(), topic, connector.Message{Data: []byte("old"), OrderingKey: "k"}, connector.Message{Data: []byte("new"), OrderingKey: "k"}))
		_, _ = r.Take()
		r.pass(time.Second)
		batch, _ := r.Take()
		groups := Group(r.Subscriber, batch.Lease, []string{"old", "new"})
		r.broker.Inject(broker.Rule{Method: broker.Acknowledge, Refuse: codes.InvalidArgument, Times: 1})
		r.Ack(groups["old"])
		r.Hold(groups["new"])
		r.pass(tick)
		r.broker.ExpireLeases("")
		r.pass(tick)
		batch, _ = r.Take()
		r.want(len(batch.Messages) == 2 && string(batch.Messages[1].Data) == "new", "the key to end on its latest message")
	})
}

func TestFreshMessagesAreNotIndexed(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.holdFor(time.Minute, func(int) { r.publish(10) })
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.copies.index != nil {
			t.Errorf("%d messages are indexed", len(r.copies.index))
		}
	})
}

// BenchmarkHeldMessages reports the memory that a held message takes.
func BenchmarkHeldMessages(b *testing.B) {
	heap := func() float64 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	const responses, each = 200, 1000
	wire := sampleResponse(b, each)
	for b.Loop() {
		s, before := &Subscriber{leases: map[*Lease]struct{}{}}, heap()
		for i := range responses {
			var r response
			_ = codec{}.Unmarshal(inFrames(wire, frameBytes), &r)
			for j := range r.deliveries {
				r.deliveries[j].idHash += uint64(2 * i)
			}
			s.leases[&Lease{deliveries: r.deliveries, watched: true}] = struct{}{}
		}
		b.ReportMetric((heap()-before)/(responses*each), "B/message")
		s.isCopy(identity{idHash: 1}, time.Now())
		b.ReportMetric((heap()-before)/(responses*each), "B/indexed")
		runtime.KeepAlive(s)
	}
}
