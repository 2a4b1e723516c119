package subscriber

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

const topic = "projects/p/topics/orders"

// rig is a subscriber and its broker, in fake time.
type rig struct {
	*Subscriber
	t      *testing.T
	broker *broker.Broker
	link   link
	name   string
}

var rigs int

func withRig(t *testing.T, config Config, sub *pubsubpb.Subscription, test func(r *rig)) {
	t.Helper()
	rigs++
	synctest.Test(t, func(t *testing.T) {
		// Metrics go by name and are bounded, and "ever answered" goes by address.
		r := &rig{t: t, broker: broker.New(), name: fmt.Sprintf("projects/p/subscriptions/sub%d", rigs%90)}
		defer r.broker.Close()
		if sub == nil {
			sub = &pubsubpb.Subscription{}
		}
		sub.Name, sub.Topic = r.name, topic
		r.must(r.broker.CreateTopic(topic))
		r.must(r.broker.CreateSubscription(sub))
		config.Subscription, config.Connection = r.name, connector.Connection{Emulator: fmt.Sprintf("broker%d:1", rigs)}
		config.DialOptions = append([]grpc.DialOption{r.link.to(r.broker)}, config.DialOptions...)
		var err error
		r.Subscriber, err = Open(config)
		r.must(err)
		defer r.pass(time.Minute) // gRPC's own goroutines take a while to end.
		defer r.Release()
		test(r)
	})
}

func (r *rig) Ack(leases ...*Lease) { r.Subscriber.Ack(func() {}, leases...) }

func (r *rig) Hold(leases ...*Lease) []*Lease {
	for _, l := range leases {
		r.SetAside(l)
	}
	return leases
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) publish(n int) {
	messages := make([]connector.Message, n)
	for i := range messages {
		messages[i].Data = []byte(strconv.Itoa(i))
	}
	r.must(r.broker.Publish(r.t.Context(), topic, messages...))
}

// pass lets fake time go by.
func (r *rig) pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

// takeAll returns what has arrived within a tick.
func (r *rig) takeAll() (leases []*Lease, messages int) {
	r.t.Helper()
	for waited := false; ; {
		batch, err := r.Take()
		r.must(err)
		switch {
		case batch.Lease != nil:
			leases, messages = append(leases, batch.Lease), messages+len(batch.Messages)
		case waited:
			return leases, messages
		default:
			r.pass(tick)
			waited = true
		}
	}
}

// readFor reads and acks for d.
func (r *rig) readFor(d time.Duration) (messages int) {
	r.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); {
		leases, n := r.takeAll()
		r.Ack(leases...)
		messages += n
	}
	synctest.Wait()
	return messages
}

func (r *rig) close(budget time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), budget)
	defer cancel()
	return r.Close(ctx)
}

func (r *rig) stats() broker.Stats {
	synctest.Wait()
	return r.broker.Stats(r.name)
}

func (r *rig) want(ok bool, what string) {
	r.t.Helper()
	if !ok {
		r.t.Errorf("want %s; the broker has %+v", what, r.stats())
	}
}

func (r *rig) quiet() time.Duration {
	quiet, _ := r.Quiet()
	return quiet
}

func (r *rig) inOutage() bool {
	return slices.ContainsFunc(health.Outages(), func(o health.Outage) bool { return o.Resource == r.name })
}
