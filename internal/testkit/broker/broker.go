// Package broker is an in-memory Pub/Sub service for tests, the demo and the
// benchmark.
//
// A [Front] speaks gRPC and REST, and injects faults; a [Backend] behind it does the
// work. [Broker] is the in-memory backend, joined to a front of its own. It
// keeps its own copy of the service's limits and name rules, so that a mistake
// in the connector's copy shows in tests.
package broker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Broker is an in-memory Pub/Sub service. It is safe under testing/synctest
// when it is made inside the bubble and reached through [Front.DialOption].
type Broker struct {
	*Front
	observers
	pushing sync.WaitGroup

	// mu guards everything below, and all that it points to. One lock is enough:
	// requests are parsed, and responses encoded, outside it.
	mu            sync.Mutex
	topics        map[string]*topic
	subscriptions map[string]*subscription
	snapshots     map[string]*snapshot
	schemas       map[string]*schema
	logged        map[shortfall]bool
	lastMessageID uint64
	lastLeaseID   uint64

	ignoringFlowControl int
	ignoringPings       int

	streamRate atomic.Int64 // See CapStreams.
	ackFaults  []*ackFault
}

// New returns an empty broker that is not yet listening.
func New() *Broker {
	b := &Broker{
		topics:        map[string]*topic{},
		subscriptions: map[string]*subscription{},
		snapshots:     map[string]*snapshot{},
		schemas:       map[string]*schema{},
		logged:        map[shortfall]bool{},
	}
	b.Front = NewFront(memory{b})
	return b
}

// memory keeps the Backend methods out of Broker's own method set.
type memory struct{ *Broker }

func (m memory) Call(ctx context.Context, method Method, request []byte) ([]byte, error) {
	switch method {
	case Publish:
		return m.publish(request, time.Now)
	case Pull:
		return m.pull(ctx, request)
	case Acknowledge:
		return m.acknowledge(request)
	case ModifyAckDeadline:
		return m.modifyAckDeadline(request)
	case CreateTopic:
		return administer(m.Broker, request, m.createTopic)
	case GetTopic:
		return administer(m.Broker, request, m.getTopic)
	case ListTopics:
		return administer(m.Broker, request, m.listTopics)
	case DeleteTopic:
		return administer(m.Broker, request, m.deleteTopic)
	case CreateSubscription:
		return administer(m.Broker, request, m.createSubscription)
	case GetSubscription:
		return administer(m.Broker, request, m.getSubscription)
	case ListSubscriptions:
		return administer(m.Broker, request, m.listSubscriptions)
	case DeleteSubscription:
		return administer(m.Broker, request, m.deleteSubscription)
	case CreateSnapshot:
		return administer(m.Broker, request, m.createSnapshot)
	case GetSnapshot:
		return administer(m.Broker, request, m.getSnapshot)
	case DeleteSnapshot:
		return administer(m.Broker, request, m.deleteSnapshot)
	case Seek:
		return administer(m.Broker, request, m.seek)
	case UpdateTopic:
		return administer(m.Broker, request, m.updateTopic)
	case UpdateSubscription:
		return administer(m.Broker, request, m.updateSubscription)
	case UpdateSnapshot:
		return administer(m.Broker, request, m.updateSnapshot)
	case ModifyPushConfig:
		return administer(m.Broker, request, m.modifyPushConfig)
	case DetachSubscription:
		return administer(m.Broker, request, m.detachSubscription)
	case ListTopicSubscriptions:
		return administer(m.Broker, request, m.listTopicSubscriptions)
	case ListTopicSnapshots:
		return administer(m.Broker, request, m.listTopicSnapshots)
	case ListSnapshots:
		return administer(m.Broker, request, m.listSnapshots)
	case CreateSchema:
		return administer(m.Broker, request, m.createSchema)
	case GetSchema:
		return administer(m.Broker, request, m.getSchema)
	case ListSchemas:
		return administer(m.Broker, request, m.listSchemas)
	case ListSchemaRevisions:
		return administer(m.Broker, request, m.listSchemaRevisions)
	case CommitSchema:
		return administer(m.Broker, request, m.commitSchema)
	case RollbackSchema:
		return administer(m.Broker, request, m.rollbackSchema)
	case DeleteSchemaRevision:
		return administer(m.Broker, request, m.deleteSchemaRevision)
	case DeleteSchema:
		return administer(m.Broker, request, m.deleteSchema)
	case ValidateSchema:
		return administer(m.Broker, request, validateSchema)
	case ValidateMessage:
		return administer(m.Broker, request, m.validateMessage)
	}
	return nil, status.Errorf(codes.Unimplemented, "the in-memory broker does not implement %q", method)
}

func (m memory) Close() {
	defer m.pushing.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.subscriptions {
		s.delete()
	}
}

// administer runs a handler of generated types under the broker's lock.
func administer[T any, Request interface {
	*T
	proto.Message
}, Response proto.Message](b *Broker, raw []byte, handle func(Request) (Response, error)) ([]byte, error) {
	request := Request(new(T))
	if err := unmarshal(raw, request); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	response, err := handle(request)
	if err != nil {
		return nil, err
	}
	return proto.Marshal(response)
}

func unmarshal(raw []byte, request proto.Message) error {
	if err := proto.Unmarshal(raw, request); err != nil {
		return invalid("malformed request: %v", err)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}
