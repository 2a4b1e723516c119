package wait

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

const topic, subscription = "projects/p/topics/orders", "projects/p/subscriptions/orders"

var brokers int

func withBroker(t *testing.T, test func(t *testing.T, b *broker.Broker, resource func(name string) Resource)) {
	brokers++
	synctest.Test(t, func(t *testing.T) {
		b := broker.New()
		defer b.Close()
		defer func() { <-time.After(time.Minute) }() // gRPC's own goroutines take a while to end.
		test(t, b, func(name string) Resource {
			return Resource{Connection: connector.Connection{Emulator: fmt.Sprintf("broker%d:1", brokers)}, Name: name, DialOptions: []grpc.DialOption{b.DialOption()}}
		})
	})
}

func TestItEndsSoonAfterTheLastResourceIsThere(t *testing.T) {
	for _, leastRoles := range []bool{false, true} {
		withBroker(t, func(t *testing.T, b *broker.Broker, resource func(string) Resource) {
			if leastRoles {
				b.LeastRoles()
			}
			time.AfterFunc(25*time.Second, b.Silence().Heal)
			time.AfterFunc(30*time.Second, b.Inject(broker.Rule{Refuse: codes.Unauthenticated}).Heal)
			time.AfterFunc(40*time.Second, func() { _ = b.CreateTopic(topic) })
			time.AfterFunc(45*time.Second, func() {
				if outages := health.Outages(); len(outages) != 1 || outages[0].Resource != subscription {
					t.Errorf("not ready for %v, want only the subscription", outages)
				}
			})
			time.AfterFunc(50*time.Second, func() { _ = b.CreateSubscription(&pubsubpb.Subscription{Name: subscription, Topic: topic}) })
			began := time.Now()
			err := For(t.Context(), time.Minute, []Resource{resource(topic), resource(subscription)})
			if took := time.Since(began); err != nil || took < 50*time.Second || took > 51*time.Second {
				t.Errorf("least roles %v: got %v after %v", leastRoles, err, took)
			}
			if len(health.Outages()) > 0 || !health.IsFresh(subscription, resource("").Connection) {
				t.Errorf("want readiness and a fresh subscription, got %v", health.Outages())
			}
		})
	}
}

func TestTheLimitNamesWhatIsMissing(t *testing.T) {
	for want, fault := range map[string]func(*broker.Broker){
		topic + " does not exist": func(b *broker.Broker) { b.LeastRoles() },
		"does not answer":         func(b *broker.Broker) { b.Silence() },
		"no permission":           func(b *broker.Broker) { b.Inject(broker.Rule{Refuse: codes.PermissionDenied}) },
	} {
		withBroker(t, func(t *testing.T, b *broker.Broker, resource func(string) Resource) {
			fault(b)
			began := time.Now()
			err := For(t.Context(), 25*time.Second, []Resource{resource(topic)})
			if !errs.IsPermanent(err) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "waited 25s") || time.Since(began) != 25*time.Second {
				t.Errorf("got %v after %v, want %q", err, time.Since(began), want)
			}
			if outages := health.Outages(); len(outages) > 0 {
				t.Errorf("left %v", outages)
			}
		})
	}
}

func TestAStopEndsItAtOnce(t *testing.T) {
	withBroker(t, func(t *testing.T, b *broker.Broker, resource func(string) Resource) {
		b.Silence()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		began := time.Now()
		if err := For(ctx, time.Hour, []Resource{resource(topic)}); err != nil || time.Since(began) != 3*time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestWhatTheJobCreatesNeedsOnlyItsTopic(t *testing.T) {
	withBroker(t, func(t *testing.T, b *broker.Broker, resource func(string) Resource) {
		made := resource(subscription)
		made.CreatedByJob, made.CreatedFrom = true, []string{topic}
		if err := For(t.Context(), time.Minute, []Resource{made}); err == nil || !strings.Contains(err.Error(), topic) {
			t.Errorf("without the topic: %v", err)
		}
		_ = b.CreateTopic(topic)
		if err := For(t.Context(), time.Minute, []Resource{made}); err != nil {
			t.Errorf("with it: %v", err)
		}
	})
}
