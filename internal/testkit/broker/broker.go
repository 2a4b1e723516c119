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

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Broker is an in-memory Pub/Sub service. It is safe under testing/synctest
// when it is made inside the bubble and reached through [Front.DialOption].
type Broker struct {
	*Front
	observers
	pushing  sync.WaitGroup
	handlers map[Method]handler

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
	b.handlers, b.Front = b.administration(), NewFront(memory{b})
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
	}
	if handle, ok := m.handlers[method]; ok {
		m.mu.Lock()
		defer m.mu.Unlock()
		return handle(request)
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

// A handler serves an administrative call, under the broker's lock.
type handler func(request []byte) (response []byte, err error)

func (b *Broker) administration() map[Method]handler {
	return map[Method]handler{
		pb.Publisher_CreateTopic_FullMethodName:              plain(b.createTopic),
		pb.Publisher_GetTopic_FullMethodName:                 about("topics", b.topics, b.getTopic),
		pb.Publisher_ListTopics_FullMethodName:               plain(b.listTopics),
		pb.Publisher_DeleteTopic_FullMethodName:              about("topics", b.topics, b.deleteTopic),
		pb.Publisher_UpdateTopic_FullMethodName:              plain(b.updateTopic),
		pb.Publisher_DetachSubscription_FullMethodName:       about("subscriptions", b.subscriptions, b.detachSubscription),
		pb.Publisher_ListTopicSubscriptions_FullMethodName:   about("topics", b.topics, b.listTopicSubscriptions),
		pb.Publisher_ListTopicSnapshots_FullMethodName:       about("topics", b.topics, b.listTopicSnapshots),
		pb.Subscriber_CreateSubscription_FullMethodName:      plain(b.createSubscription),
		pb.Subscriber_GetSubscription_FullMethodName:         about("subscriptions", b.subscriptions, b.getSubscription),
		pb.Subscriber_ListSubscriptions_FullMethodName:       plain(b.listSubscriptions),
		pb.Subscriber_DeleteSubscription_FullMethodName:      about("subscriptions", b.subscriptions, b.deleteSubscription),
		pb.Subscriber_CreateSnapshot_FullMethodName:          plain(b.createSnapshot),
		pb.Subscriber_GetSnapshot_FullMethodName:             about("snapshots", b.snapshots, b.getSnapshot),
		pb.Subscriber_DeleteSnapshot_FullMethodName:          about("snapshots", b.snapshots, b.deleteSnapshot),
		pb.Subscriber_Seek_FullMethodName:                    about("subscriptions", b.subscriptions, b.seek),
		pb.Subscriber_UpdateSubscription_FullMethodName:      plain(b.updateSubscription),
		pb.Subscriber_UpdateSnapshot_FullMethodName:          plain(b.updateSnapshot),
		pb.Subscriber_ModifyPushConfig_FullMethodName:        plain(b.modifyPushConfig),
		pb.Subscriber_ListSnapshots_FullMethodName:           plain(b.listSnapshots),
		pb.SchemaService_CreateSchema_FullMethodName:         plain(b.createSchema),
		pb.SchemaService_GetSchema_FullMethodName:            plain(b.getSchema),
		pb.SchemaService_ListSchemas_FullMethodName:          plain(b.listSchemas),
		pb.SchemaService_ListSchemaRevisions_FullMethodName:  about("schemas", b.schemas, b.listSchemaRevisions),
		pb.SchemaService_CommitSchema_FullMethodName:         plain(b.commitSchema),
		pb.SchemaService_RollbackSchema_FullMethodName:       plain(b.rollbackSchema),
		pb.SchemaService_DeleteSchemaRevision_FullMethodName: plain(b.deleteSchemaRevision),
		pb.SchemaService_DeleteSchema_FullMethodName:         about("schemas", b.schemas, b.deleteSchema),
		pb.SchemaService_ValidateSchema_FullMethodName:       plain(validateSchema),
		pb.SchemaService_ValidateMessage_FullMethodName:      plain(b.validateMessage),
	}
}

// plain makes a handler of a function of generated types.
func plain[Request, Response proto.Message](handle func(Request) (Response, error)) handler {
	return func(raw []byte) ([]byte, error) {
		var none Request
		request := none.ProtoReflect().New().Interface().(Request)
		if err := unmarshal(raw, request); err != nil {
			return nil, err
		}
		response, err := handle(request)
		if err != nil {
			return nil, err
		}
		return proto.Marshal(response)
	}
}

// about is plain for a function that is also given the resource that its request names.
func about[T any, Request, Response proto.Message](collection string, resources map[string]*T, handle func(*T, Request) (Response, error)) handler {
	return func(raw []byte) ([]byte, error) {
		return plain(func(request Request) (none Response, _ error) {
			resource, err := find(collection, resources, resourceOf(raw))
			if err != nil {
				return none, err
			}
			return handle(resource, request)
		})(raw)
	}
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
