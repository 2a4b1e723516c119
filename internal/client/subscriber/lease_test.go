package subscriber

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/residue"
)

func TestAStalledReaderCausesNoRedeliveryWhateverTheBacklog(t *testing.T) {
	withRig(t, Config{MaxMessages: 100}, nil, func(r *rig) {
		r.publish(5000)
		taken, n := r.takeAll()
		r.pass(time.Minute)
		r.broker.EndStreams("", codes.Unavailable) // A new stream must bring no more.
		r.pass(3 * time.Minute)
		r.want(n == 100 && r.stats().Delivered == 100, "no more than the limit delivered")
		r.Ack(taken...)
		r.readFor(time.Minute)
		r.want(r.stats().Acked == 5000 && r.stats().Redelivered == 0, "all acked, once")
		r.want(metrics.Value(r.metrics.HeldMessages) == 0 && metrics.Value(r.metrics.HeldBytes) == 0, "nothing held")
	})
}

func TestTheClientBoundsMemoryWhereTheBrokerDoesNot(t *testing.T) {
	for name, config := range map[string]Config{"by count": {MaxMessages: 1500}, "by bytes": {MaxBytes: 5000}} {
		t.Run(name, func(t *testing.T) {
			withRig(t, config, nil, func(r *rig) {
				r.broker.IgnoreFlowControl()
				r.publish(10_000)
				leases, n := r.takeAll()
				r.want(n == 2000, "reading to stop within one response of the limit")
				r.Ack(leases...)
				r.readFor(5 * time.Second)
				r.want(r.stats().Backlog == 0, "the rest once there is room")
			})
		})
	}
}

func TestHeldMessagesDoNotStallTheStream(t *testing.T) {
	withRig(t, Config{MaxMessages: 100, MaxBytes: 1 << 20}, nil, func(r *rig) {
		r.must(r.broker.Preload(topic, 300, connector.Message{Data: bytes.Repeat([]byte("x"), 100_000)}))
		r.publish(1000)
		var held []*Lease
		for range 200 {
			leases, _ := r.takeAll()
			held = append(held, r.Hold(leases...)...)
		}
		r.want(r.stats().Outstanding == 1300 && r.quiet() > 0, "everything held, and the subscription quiet")
		r.readFor(30 * time.Minute)
		r.Ack(held...)
		r.want(r.stats().Acked == 1300 && r.stats().Redelivered == 0, "all acked, once")
		r.want(r.stats().Extended < 1300*50, "extensions to grow with age")
	})
}

func TestALeaseEndsAtItsMaximum(t *testing.T) {
	withRig(t, Config{MaxLease: time.Minute}, nil, func(r *rig) {
		r.publish(3)
		leases, _ := r.takeAll()
		r.pass(59 * time.Second)
		r.want(r.stats().Redelivered == 0, "the leases kept until then")
		expired := metrics.Value(r.metrics.Expired)
		r.pass(30 * time.Second)
		r.Ack(leases...)
		r.want(r.stats().Redelivered == 3 && r.stats().Acked == 0 && metrics.Value(r.metrics.Expired) == expired+3, "them let go, counted, and not acked as well")
	})
}

func TestPartsOfABatchAreSettledApart(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.publish(6)
		_, _ = r.Take()
		r.pass(tick)
		batch, _ := r.Take()
		batch = r.PutBack(batch, 4)
		r.Ack(Group(r.Subscriber, batch.Lease, []string{"even", "odd", "even", "odd"})["odd"])
		rest, _ := r.Take()
		r.want(len(rest.Messages) == 2 && string(rest.Messages[0].Data) == "4", "the rest next")
		r.must(r.close(time.Second))
		left, err := r.broker.Drain(r.name)
		r.must(err)
		var texts []string
		for _, m := range left {
			texts = append(texts, string(m.Data))
		}
		r.want(len(texts) == 4 && !strings.ContainsAny(strings.Join(texts, ""), "13"), "only 1 and 3 acked")
		r.want(metrics.Value(r.metrics.HeldBytes) == 0, "every byte given back")
	})
}

func TestAcksAreRetried(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.publish(2500)
		r.broker.Inject(broker.Rule{Method: broker.Acknowledge, Refuse: codes.Unavailable, Times: 4})
		r.readFor(5 * time.Second)
		r.want(r.stats().Acked == 2500 && r.stats().Redelivered == 0 && !r.inOutage(), "all acked, once")
	})
}

func TestExactlyOnceResultsAreTakenIDByID(t *testing.T) {
	for name, c := range map[string]struct {
		failure       broker.AckFailure
		acked, failed float64
	}{"transient": {broker.TransientAckFailure, 10, 0}, "permanent": {broker.InvalidAckID, 7, 3}} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Config{}, &pubsubpb.Subscription{EnableExactlyOnceDelivery: true}, func(r *rig) {
				r.publish(10)
				r.broker.FailAckIDs(broker.Acknowledge, r.name, c.failure, 3)
				acked, failed := metrics.Value(r.metrics.Acked), metrics.Value(r.metrics.AckFailures)
				leases, _ := r.takeAll()
				r.pass(50 * time.Second)
				r.want(r.stats().Extended == 10, "one extension, of a minute")
				r.Ack(leases...)
				r.readFor(2 * time.Second)
				acked, failed = metrics.Value(r.metrics.Acked)-acked, metrics.Value(r.metrics.AckFailures)-failed
				if acked != c.acked || failed != c.failed || r.stats().Acked != int(c.acked) {
					t.Errorf("%v acked and %v failed; the broker has %+v", acked, failed, r.stats())
				}
			})
		})
	}
}

func TestCloseHandsEverythingBackOnce(t *testing.T) {
	withRig(t, Config{MaxMessages: 10}, nil, func(r *rig) {
		r.publish(100)
		r.takeAll()
		r.must(r.close(time.Second))
		s := r.stats()
		r.want(s.Nacked == 10 && s.Delivered == 10 && s.OpenStreams == 0, "one nack each, after the stream has ended")
	})
}

func TestCloseGivesUpWithItsContext(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.publish(1)
		r.takeAll()
		r.broker.Silence()
		began := time.Now()
		r.want(errors.Is(r.close(time.Second), context.DeadlineExceeded) && time.Since(began) == time.Second, "the deadline's error, on time")
	})
}

func TestCloseReturnsAFailureOnlyIfNoReadHas(t *testing.T) {
	for _, read := range []bool{false, true} {
		withRig(t, Config{}, nil, func(r *rig) {
			r.publish(1)
			r.takeAll()
			r.must(r.broker.DeleteSubscription(r.name))
			r.pass(time.Second)
			if read {
				_, err := r.Take()
				r.want(err != nil && strings.Contains(err.Error(), r.name), "an error that names the subscription")
			}
			r.want((r.close(time.Second) == nil) == read, "the failure reported once")
		})
	}
}

func TestAnUnreadSubscriberParksAndReopens(t *testing.T) {
	withRig(t, Config{ParkAfter: time.Minute}, nil, func(r *rig) {
		r.publish(2)
		emitted, _ := r.takeAll()
		parks := metrics.Value(r.metrics.Parks)
		r.publish(3)
		r.pass(10 * time.Minute)
		s := r.stats()
		r.want(s.OpenStreams == 0 && s.Nacked == 3 && s.Outstanding == 2 && s.Expired == 0, "the buffer handed back, and emitted messages kept")
		r.want(metrics.Value(r.metrics.Parks) == parks+1, "one park counted")
		r.Ack(emitted...)
		r.want(r.readFor(time.Second) == 3 && r.stats().Backlog == 0, "reading to go on")
	})
}

func TestAParkThatOverrunsIsCounted(t *testing.T) {
	residue.Reset()
	withRig(t, Config{ParkAfter: time.Minute, ParkBudget: time.Second}, nil, func(r *rig) {
		defer residue.Reset()
		r.takeAll()
		r.publish(1)
		r.pass(59 * time.Second)
		r.broker.Inject(broker.Rule{Method: broker.ModifyAckDeadline, Hang: true})
		r.pass(3 * time.Second)
		incidents := residue.Incidents()
		r.want(len(incidents) == 1 && incidents[0].Owner == residue.Subscriber && incidents[0].Kind == residue.ShutdownAbandoned, "one abandoned close")
	})
}

func TestADeadProcessHidesMessagesNoLongerThanItSays(t *testing.T) {
	for name, c := range map[string]struct {
		longest, want time.Duration
		exactlyOnce   bool
	}{
		"no cap":             {0, 10 * time.Minute, false},
		"a cap":              {20 * time.Second, 20 * time.Second, false},
		"below the shortest": {time.Second, 10 * time.Second, false},
		"exactly-once":       {20 * time.Second, time.Minute, true},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Config{LongestExtension: c.longest, ParkAfter: time.Hour}, &pubsubpb.Subscription{EnableExactlyOnceDelivery: c.exactlyOnce}, func(r *rig) {
				r.publish(3)
				r.takeAll()
				r.pass(5 * time.Minute)
				r.want(r.LongestHidden() == c.want && r.stats().Expired == 0, "the leases kept, and a bound of "+c.want.String())
				r.Release()
				r.pass(c.want + tick)
				r.want(r.stats().Outstanding == 0, "every lease over")
			})
		})
	}
}
