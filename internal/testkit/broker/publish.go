package broker

import (
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/beampubsub/beampubsub/connector"
)

// publish reads now under the lock, so that the clock's times rise with the IDs.
func (b *Broker) publish(request []byte, now func() time.Time) ([]byte, error) {
	name := resourceOf(request)
	bodies, refusal := parsePublish(request)

	b.mu.Lock()
	t, err := find("topics", b.topics, name)
	if err == nil {
		t.stats.PublishRequests++
		err = refusal
	}
	if err == nil {
		err = b.applySchema(t, bodies)
	}
	if err != nil {
		b.mu.Unlock()
		return nil, err
	}
	published := b.store(t, bodies, len(bodies), now())
	b.mu.Unlock()

	b.observePublish(name, published)
	response := make([]byte, 0, 12*published.count)
	var id [20]byte
	for i := range uint64(published.count) {
		response = appendField(response, publishedIDs, strconv.AppendUint(id[:0], published.firstID+i, 10))
	}
	return response, nil
}

// parsePublish checks a PublishRequest. The bodies point into it.
func parsePublish(request []byte) ([]body, error) {
	if len(request) > maxRequestBytes {
		return nil, invalid("the request has %d bytes; the limit is %d", len(request), maxRequestBytes)
	}
	count := 0
	wellFormed := eachField(request, func(number protowire.Number, _ []byte) {
		if number == publishMessages {
			count++
		}
	})
	if !wellFormed {
		return nil, invalid("malformed request")
	}
	if count == 0 || count > maxRequestMessages {
		return nil, invalid("the request has %d messages; it must have 1 to %d", count, maxRequestMessages)
	}
	bodies := make([]body, 0, count)
	eachField(request, func(number protowire.Number, wire []byte) {
		if number == publishMessages {
			bodies = append(bodies, body{wire: wire})
		}
	})
	var requestKey string
	for i := range bodies {
		key, err := checkMessage(bodies[i].wire)
		switch {
		case err != nil:
			return nil, invalid("message %d of the request: %v", i+1, err)
		case i == 0:
			requestKey = string(key)
		case string(key) != requestKey:
			return nil, invalid("a request may have one ordering key, but has %q and %q", requestKey, key)
		}
		bodies[i].orderingKey = requestKey
	}
	return bodies, nil
}

// store numbers count messages, and hands them to all that follow the topic.
func (b *Broker) store(t *topic, bodies []body, count int, at time.Time) batch {
	published := batch{bodies: bodies, firstID: b.lastMessageID + 1, count: count, published: at.UnixNano()}
	b.lastMessageID += uint64(count)
	t.stats.Published += count
	if t.retains() {
		t.history = append(t.history, published)
	}
	for _, s := range t.snapshots {
		s.messages = published.appendTo(s.messages)
	}
	for _, s := range t.subscriptions {
		s.accept(published)
	}
	return published
}

// Preload publishes count messages that repeat templates in turn, each with an
// ID of its own, unseen by observers. Time and memory do not depend on count,
// except for ordered or filtered subscriptions, which take 32 bytes a message.
func (b *Broker) Preload(topic string, count int, templates ...connector.Message) error {
	if count < 1 || len(templates) == 0 {
		return invalid("a preload needs a count and a template")
	}
	bodies := make([]body, len(templates))
	for i, m := range templates {
		bodies[i] = body{wire: encodeMessage(m), orderingKey: m.OrderingKey}
		if _, err := checkMessage(bodies[i].wire); err != nil {
			return invalid("template %d: %v", i+1, err)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	t, err := find("topics", b.topics, topic)
	if err == nil {
		err = b.applySchema(t, bodies)
	}
	if err != nil {
		return err
	}
	b.store(t, bodies, count, time.Now())
	return nil
}
