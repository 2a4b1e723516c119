package subscriber

import (
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func TestAnEmptySubscriptionIsQuietAndStaysConnected(t *testing.T) {
	for _, answersPings := range []bool{true, false} {
		withRig(t, Config{}, nil, func(r *rig) {
			if !answersPings {
				r.broker.IgnorePings()
			}
			r.readFor(time.Minute)
			r.want(r.quiet() > 57*time.Second && r.stats().StreamsOpened == 1 && !r.inOutage(), "a minute's quiet on one stream")
			r.publish(1)
			r.pass(0)
			batch, _ := r.Take()
			r.want(len(batch.Messages) == 1 && r.quiet() == 0, "the next message at once")
		})
	}
}

func TestARoutineEndOfStreamIsNoOutage(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.readFor(time.Minute)
		r.broker.EndStreams("", codes.Unavailable)
		r.pass(0)
		r.want(!r.inOutage() && r.stats().OpenStreams == 1, "a new stream at once")
		r.readFor(time.Minute)
		r.want(r.quiet() > 100*time.Second, "the quiet to go on")
	})
}

func TestSilenceIsAnOutageAndNotQuiet(t *testing.T) {
	for _, answersPings := range []bool{true, false} {
		withRig(t, Config{}, nil, func(r *rig) {
			if !answersPings {
				r.broker.IgnorePings()
			}
			r.readFor(3 * time.Second)
			before, silence := r.quiet(), r.broker.Silence()
			r.publish(1)
			for range 120 {
				r.readFor(time.Second)
				r.want(r.quiet() <= before, "no more quiet")
			}
			r.want(r.inOutage(), "an outage")
			silence.Heal()
			r.want(r.readFor(30*time.Second) > 0 && !r.inOutage() && r.quiet() < 30*time.Second, "a recovery")
		})
	}
}

func TestBackPressureIsNotQuiet(t *testing.T) {
	withRig(t, Config{MaxMessages: 10}, nil, func(r *rig) {
		r.publish(20)
		r.takeAll()
		r.pass(time.Minute)
		r.want(r.quiet() == 0, "no quiet at the flow-control limit")
	})
	withRig(t, Config{}, &pubsubpb.Subscription{EnableMessageOrdering: true}, func(r *rig) {
		r.must(r.broker.Publish(t.Context(), topic, connector.Message{Data: []byte("x"), OrderingKey: "k"}))
		r.takeAll()
		r.pass(time.Minute)
		r.want(r.quiet() == 0, "no quiet while an ordered message is unacked")
	})
}

func TestReconnectsBackOff(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.readFor(time.Second)
		refusal := r.broker.Inject(broker.Rule{Method: broker.StreamingPull, Refuse: codes.Unavailable})
		r.broker.EndStreams("", codes.Unavailable)
		r.readFor(5 * time.Minute)
		if hits := refusal.Hits(); hits < 50 || hits > 200 {
			t.Errorf("%d streams in five minutes", hits)
		}
		r.want(r.inOutage() && r.quiet() == 0, "an outage")
	})
}

func TestAnEndpointThatNeverAnswersFailsForGood(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.broker.Silence()
		r.takeAll()
		r.pass(8 * time.Second)
		if _, err := r.Take(); !errs.IsPermanent(err) || !strings.Contains(err.Error(), r.config.Connection.Emulator) {
			t.Errorf("got %v", err)
		}
		r.must(r.close(2 * time.Second))
	})
}

func TestASlowCreationIsNotTakenForAWrongAddress(t *testing.T) {
	wanted := &pubsubpb.Subscription{Topic: topic}
	withRig(t, Config{Create: wanted}, wanted, func(r *rig) {
		r.broker.Inject(broker.Rule{Method: broker.CreateSubscription, Delay: 2 * firstAnswerWithin})
		r.publish(1)
		r.want(r.readFor(3*firstAnswerWithin) == 1, "the message")
	})
}
