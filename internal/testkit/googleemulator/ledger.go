package googleemulator

import (
	"slices"
	"sync"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// ledger works out statistics from the traffic, since the emulator has none.
type ledger struct {
	mu       sync.Mutex
	accounts map[string]*account // By subscription.
}

type account struct {
	topic       string
	stats       broker.Stats
	messageOf   map[string]string // Message IDs, by the ack ID of a running lease.
	states      map[string]state  // By message ID.
	latestAckID map[string]string // By the ID of an outstanding message.
}

type state int

const (
	undelivered state = iota
	outstanding
	nacked
	acked
)

// decode returns as much as can be read: judging requests is the emulator's job.
func decode[T any, Message interface {
	*T
	proto.Message
}](wire []byte) *T {
	message := new(T)
	_ = proto.Unmarshal(wire, Message(message))
	return message
}

func (l *ledger) update(subscription string, change func(*account)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a, ok := l.accounts[subscription]; ok {
		change(a)
	}
}

func (l *ledger) stats(subscription string) (stats broker.Stats) {
	l.update(subscription, func(a *account) { stats = a.stats })
	return stats
}

// recordCall notes a call that succeeded.
func (l *ledger) recordCall(method broker.Method, request, response []byte) {
	switch method {
	case broker.CreateSubscription:
		config := decode[pb.Subscription](response)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.accounts[config.Name] = &account{
			topic: config.Topic, messageOf: map[string]string{}, states: map[string]state{}, latestAckID: map[string]string{},
		}
	case broker.DeleteSubscription:
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.accounts, decode[pb.DeleteSubscriptionRequest](request).Subscription)
	case broker.DeleteTopic:
		l.eachOf(decode[pb.DeleteTopicRequest](request).Topic, func(a *account) { a.topic = "" })
	case broker.Publish:
		published := decode[pb.PublishRequest](request)
		l.eachOf(published.Topic, func(a *account) { a.stats.Backlog += len(published.Messages) })
	case broker.Acknowledge:
		r := decode[pb.AcknowledgeRequest](request)
		l.recordStreamRequest(r.Subscription, &pb.StreamingPullRequest{AckIds: r.AckIds})
	}
}

// recordModification comes before its call, which a redelivery may overtake.
func (l *ledger) recordModification(request []byte) {
	r := decode[pb.ModifyAckDeadlineRequest](request)
	l.update(r.Subscription, func(a *account) {
		for _, ackID := range r.AckIds {
			a.modify(ackID, r.AckDeadlineSeconds)
		}
	})
}

// recordRefusedAck notes the IDs that succeeded in a request that failed: on an
// exactly-once subscription, those that the error leaves out.
func (l *ledger) recordRefusedAck(request []byte, err error) {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			r := decode[pb.AcknowledgeRequest](request)
			succeeded := slices.DeleteFunc(r.AckIds, func(ackID string) bool { return info.Metadata[ackID] != "" })
			l.recordStreamRequest(r.Subscription, &pb.StreamingPullRequest{AckIds: succeeded})
		}
	}
}

func (l *ledger) eachOf(topic string, change func(*account)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.accounts {
		if a.topic == topic {
			change(a)
		}
	}
}

func (l *ledger) openStream(subscription string) (closeStream func()) {
	var opened *account
	l.update(subscription, func(a *account) {
		opened = a
		a.stats.OpenStreams++
		a.stats.StreamsOpened++
	})
	return func() {
		l.update(subscription, func(a *account) {
			if a == opened {
				a.stats.OpenStreams--
			}
		})
	}
}

func (l *ledger) recordStreamRequest(subscription string, request *pb.StreamingPullRequest) {
	l.update(subscription, func(a *account) {
		for _, ackID := range request.AckIds {
			if id, ok := a.messageOf[ackID]; ok {
				a.stats.Acked++
				a.move(id, acked)
			}
		}
		for i := range min(len(request.ModifyDeadlineAckIds), len(request.ModifyDeadlineSeconds)) {
			a.modify(request.ModifyDeadlineAckIds[i], request.ModifyDeadlineSeconds[i])
		}
	})
}

func (l *ledger) recordDelivery(subscription string, received []*pb.ReceivedMessage) {
	l.update(subscription, func(a *account) {
		for _, m := range received {
			id := m.GetMessage().GetMessageId()
			a.stats.Delivered++
			if a.states[id] != undelivered {
				a.stats.Redelivered++
			}
			a.move(id, outstanding)
			a.latestAckID[id], a.messageOf[m.AckId] = m.AckId, id
		}
	})
}

// expire ends the leases of matching subscriptions, and returns their ack IDs.
func (l *ledger) expire(match func(subscription string) bool) map[string][]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	ackIDs := map[string][]string{}
	for name, a := range l.accounts {
		if !match(name) {
			continue
		}
		for id, ackID := range a.latestAckID {
			ackIDs[name] = append(ackIDs[name], ackID)
			a.stats.Expired++
			a.move(id, nacked)
		}
	}
	return ackIDs
}

func (a *account) modify(ackID string, seconds int32) {
	switch id, running := a.messageOf[ackID]; {
	case !running:
	case seconds > 0:
		a.stats.Extended++
	default:
		a.stats.Nacked++
		a.move(id, nacked)
	}
}

func (a *account) move(messageID string, to state) {
	count := func(s state, by int) {
		switch s {
		case outstanding:
			a.stats.Outstanding += by
		case acked:
			a.stats.Backlog -= by
		}
	}
	count(a.states[messageID], -1)
	count(to, 1)
	a.states[messageID] = to
	delete(a.messageOf, a.latestAckID[messageID])
	delete(a.latestAckID, messageID)
}
