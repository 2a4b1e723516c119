package subscriber

import (
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func TestAMessageWhoseAckIsSlowIsNotReadAgain(t *testing.T) {
	for name, expires := range map[string]bool{"its lease is kept": false, "a copy joins it": true} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Config{}, nil, func(r *rig) {
				r.publish(10)
				leases, _ := r.takeAll()
				refusal := r.broker.Inject(broker.Rule{Method: broker.Acknowledge, Refuse: codes.Unavailable})
				answered := make(chan struct{}, 1)
				r.Subscriber.Ack(func() { answered <- struct{}{} }, leases...)
				again := r.readFor(25 * time.Second)
				if expires {
					r.broker.ExpireLeases("")
				}
				again += r.readFor(25 * time.Second)
				r.want(len(answered) == 0 && (expires || r.stats().Expired == 0), "the leases kept, and no answer yet")
				refusal.Heal()
				again += r.readFor(time.Minute)
				r.want(again == 0 && r.stats().Backlog == 0 && len(answered) == 1, "all acked, and none read again")
				r.wantNothingLeft()
			})
		})
	}
}

func TestOneSlowMessageStopsNoReading(t *testing.T) {
	for name, read := range map[string]func(*rig) int{
		"after the stream has ended": func(r *rig) int {
			r.broker.EndStreams("", codes.Unavailable)
			return r.readFor(10 * time.Second)
		},
		"while others wait for a window": func(r *rig) int {
			held, n := r.holdFor(10*time.Second, nil)
			r.Ack(held...)
			return n
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Config{MaxMessages: 100}, nil, func(r *rig) {
				r.publish(1)
				slow, _ := r.takeAll()
				r.publish(300)
				r.want(read(r) == 300, "all the others read")
				r.Ack(slow...)
				r.pass(time.Second)
				r.publish(300)
				r.pass(time.Second)
				r.want(r.stats().Outstanding == 100, "the whole of flow control in use again, and no more")
			})
		})
	}
}

func TestARefusedAckOfOneKeyHoldsUpNoOther(t *testing.T) {
	withRig(t, Config{}, &pubsubpb.Subscription{EnableMessageOrdering: true, EnableExactlyOnceDelivery: true}, func(r *rig) {
		data := []byte("x")
		r.must(r.broker.Publish(t.Context(), topic, connector.Message{Data: data, OrderingKey: "a"}, connector.Message{Data: data, OrderingKey: "a"}))
		leases, _ := r.takeAll()
		r.Ack(Group(r.Subscriber, leases[0], []int{1, 2})[2])
		r.must(r.broker.Publish(t.Context(), topic, connector.Message{Data: data, OrderingKey: "b"}))
		r.readFor(5 * time.Second)
		r.want(r.stats().Acked == 1, "the other key acked")
	})
}
