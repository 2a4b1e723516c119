package broker

import (
	"sync/atomic"

	"github.com/beampubsub/beampubsub/connector"
)

// Stats describes a subscription.
type Stats struct {
	Backlog     int // Messages not yet acked, outstanding ones included.
	Outstanding int // Messages under lease now.

	Delivered    int // Deliveries, repeated ones included.
	Redelivered  int
	Acked        int // Acks of running leases; others have no effect.
	Nacked       int
	Extended     int // Deadlines modified to other than zero.
	Expired      int
	DeadLettered int

	OpenStreams   int
	StreamsOpened int
}

// TopicStats describes a topic.
type TopicStats struct {
	Published       int
	PublishRequests int // Those that no fault turned away, valid or not.
}

func (m memory) Stats(subscription string) Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, ok := m.subscriptions[subscription]
	if !ok {
		return Stats{}
	}
	stats := s.stats
	stats.Outstanding = len(s.leases.byID)
	return stats
}

// TopicStats describes a topic, by its full name. It is zero if there is none.
func (b *Broker) TopicStats(topic string) TopicStats {
	b.mu.Lock()
	defer b.mu.Unlock()
	if t, ok := b.topics[topic]; ok {
		return t.stats
	}
	return TopicStats{}
}

// Observer is shown the messages of one request or response, with the full name
// of their topic or subscription. It is called concurrently, and may keep them
// and call the broker.
type Observer func(resource string, messages []connector.Message)

type observers struct{ onPublish, onDeliver atomic.Pointer[Observer] }

// OnPublish sets the observer of each accepted publish, which is called before
// the reply is sent. Nil removes it.
func (o *observers) OnPublish(observe Observer) { o.onPublish.Store(&observe) }

// OnDeliver sets the observer of each delivery, which is called just before it
// is sent. Nil removes it.
func (o *observers) OnDeliver(observe Observer) { o.onDeliver.Store(&observe) }

func (o *observers) observePublish(topic string, published batch) {
	notify(o.onPublish.Load(), topic, published.count, published.at)
}

func (o *observers) observeDelivery(d delivery) {
	notify(o.onDeliver.Load(), d.config.Name, len(d.leases), func(i int) message { return d.leases[i].message })
}

func notify(observe *Observer, resource string, count int, at func(int) message) {
	if observe == nil || *observe == nil || count == 0 {
		return
	}
	messages := make([]connector.Message, count)
	for i := range messages {
		messages[i] = at(i).decode()
	}
	(*observe)(resource, messages)
}
