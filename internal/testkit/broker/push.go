package broker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/connector"
)

// pushesAtOnce is how many requests of one subscription may be open.
const pushesAtOnce = 32

func checkPushConfig(config *pb.Subscription) error {
	endpoint := config.PushConfig.GetPushEndpoint()
	if endpoint == "" {
		return nil
	}
	if u, err := url.Parse(endpoint); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return invalid("push_endpoint is %.200q; it must be an http or https URL", endpoint)
	}
	if config.EnableExactlyOnceDelivery {
		return invalid("a push subscription cannot have exactly-once delivery")
	}
	return nil
}

func (s *subscription) pushes() bool { return s.config.PushConfig.GetPushEndpoint() != "" }

// followPushConfig starts or stops pushing, after the subscription has changed.
func (s *subscription) followPushConfig() {
	switch wanted := s.pushes() && !s.deleted && !s.config.Detached; {
	case wanted && s.stopPushing == nil:
		var ctx context.Context
		ctx, s.stopPushing = context.WithCancel(context.Background())
		p := &pusher{subscription: s, transport: &http.Transport{MaxIdleConnsPerHost: pushesAtOnce}}
		for range pushesAtOnce {
			s.broker.pushing.Go(func() { p.run(ctx) })
		}
	case !wanted && s.stopPushing != nil:
		s.stopPushing()
		s.stopPushing = nil
	}
}

// pusher posts a subscription's messages to its endpoint. It uses no proxy, and
// follows no redirect.
type pusher struct {
	subscription *subscription
	transport    *http.Transport
	failing      atomic.Bool // Only the first of a run of failures is logged.
}

// run pushes one message at a time, which also keeps an ordering key in order.
func (p *pusher) run(ctx context.Context) {
	defer p.transport.CloseIdleConnections()
	s, slot := p.subscription, newPuller(0, 1, 0)
	s.broker.mu.Lock()
	defer s.broker.mu.Unlock()
	s.pullers = append(s.pullers, slot)
	defer func() { s.pullers = without(s.pullers, slot) }()

	for ctx.Err() == nil {
		slot.deadlineSeconds = s.config.AckDeadlineSeconds
		d := s.deliver(slot, true)
		s.broker.mu.Unlock()
		if len(d.leases) == 0 {
			select {
			case <-slot.woken:
			case <-ctx.Done():
			}
			s.broker.mu.Lock()
			continue
		}
		acked := p.push(ctx, d)
		s.broker.mu.Lock()
		switch l := d.leases[0]; {
		case s.leases.byID[l.leaseID] == nil: // It ran out first.
		case acked:
			s.ack(l)
		default:
			s.stats.Nacked++
			s.giveBack(l)
		}
		s.changed()
	}
}

// push reports whether the endpoint took a delivery's one message.
func (p *pusher) push(ctx context.Context, d delivery) bool {
	p.subscription.broker.observeDelivery(d)
	m := d.leases[0].decode()
	if d.config.DeadLetterPolicy != nil {
		m.DeliveryAttempt = int(d.leases[0].attempts)
	}
	err := p.post(ctx, d.config, m)
	if wasFailing := p.failing.Swap(err != nil); err != nil && !wasFailing && ctx.Err() == nil {
		slog.Warn("a push failed, and will be retried", "subscription", d.config.Name, "error", err)
	}
	return err == nil
}

func (p *pusher) post(ctx context.Context, config *pb.Subscription, m connector.Message) error {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(config.AckDeadlineSeconds)*time.Second)
	defer cancel()
	header, content, err := pushContent(config, m)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, config.PushConfig.PushEndpoint, bytes.NewReader(content))
	if err != nil {
		return err
	}
	request.Header = header
	response, err := p.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10) // So that the connection can be used again.
	switch response.StatusCode {
	case http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent:
		return nil
	}
	return fmt.Errorf("the endpoint answered %d", response.StatusCode)
}

// pushEnvelope is the body of a push. The service spells two fields both ways.
type pushEnvelope struct {
	Message struct {
		Data             []byte            `json:"data,omitempty"`
		Attributes       map[string]string `json:"attributes,omitempty"`
		OrderingKey      string            `json:"orderingKey,omitempty"`
		ID               string            `json:"messageId"`
		SnakeID          string            `json:"message_id"`
		PublishTime      time.Time         `json:"publishTime"`
		SnakePublishTime time.Time         `json:"publish_time"`
	} `json:"message"`
	Subscription    string `json:"subscription"`
	DeliveryAttempt int    `json:"deliveryAttempt,omitempty"`
}

func pushContent(config *pb.Subscription, m connector.Message) (http.Header, []byte, error) {
	header := http.Header{}
	unwrapped := config.PushConfig.GetNoWrapper()
	if unwrapped == nil {
		envelope := pushEnvelope{Subscription: config.Name, DeliveryAttempt: m.DeliveryAttempt}
		inner := &envelope.Message
		inner.Data, inner.Attributes, inner.OrderingKey = m.Data, m.Attributes, m.OrderingKey
		inner.ID, inner.SnakeID, inner.PublishTime, inner.SnakePublishTime = m.ID, m.ID, m.PublishTime, m.PublishTime
		header.Set("Content-Type", "application/json")
		content, err := json.Marshal(envelope)
		return header, content, err
	}
	if unwrapped.WriteMetadata {
		for key, value := range m.Attributes {
			header.Set(key, value)
		}
		header.Set("X-Goog-Pubsub-Subscription-Name", config.Name)
		header.Set("X-Goog-Pubsub-Message-Id", m.ID)
		header.Set("X-Goog-Pubsub-Publish-Time", m.PublishTime.Format(time.RFC3339Nano))
		if m.OrderingKey != "" {
			header.Set("X-Goog-Pubsub-Ordering-Key", m.OrderingKey)
		}
	}
	return header, m.Data, nil
}
