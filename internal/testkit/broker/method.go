package broker

import (
	"strings"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

// Method is the full gRPC name of a Pub/Sub call.
type Method string

// The methods that tests and faults name. [Broker.administration] has the others.
const (
	AnyMethod Method = ""

	Publish           Method = pb.Publisher_Publish_FullMethodName
	StreamingPull     Method = pb.Subscriber_StreamingPull_FullMethodName
	Pull              Method = pb.Subscriber_Pull_FullMethodName
	Acknowledge       Method = pb.Subscriber_Acknowledge_FullMethodName
	ModifyAckDeadline Method = pb.Subscriber_ModifyAckDeadline_FullMethodName
	Seek              Method = pb.Subscriber_Seek_FullMethodName

	CreateTopic Method = pb.Publisher_CreateTopic_FullMethodName
	GetTopic    Method = pb.Publisher_GetTopic_FullMethodName
	UpdateTopic Method = pb.Publisher_UpdateTopic_FullMethodName
	DeleteTopic Method = pb.Publisher_DeleteTopic_FullMethodName

	CreateSubscription Method = pb.Subscriber_CreateSubscription_FullMethodName
	GetSubscription    Method = pb.Subscriber_GetSubscription_FullMethodName
	DeleteSubscription Method = pb.Subscriber_DeleteSubscription_FullMethodName

	CreateSchema        Method = pb.SchemaService_CreateSchema_FullMethodName
	GetSchema           Method = pb.SchemaService_GetSchema_FullMethodName
	ListSchemaRevisions Method = pb.SchemaService_ListSchemaRevisions_FullMethodName
	CommitSchema        Method = pb.SchemaService_CommitSchema_FullMethodName
)

// administrative reports whether m needs more than the roles pubsub.publisher
// and pubsub.subscriber.
func (m Method) administrative() bool {
	switch m {
	case Publish, StreamingPull, Pull, Acknowledge, ModifyAckDeadline, Seek:
		return false
	}
	return true
}

// names reports whether pattern, which is a full name, a short name or empty
// for all, stands for resource.
func names(pattern, resource string) bool {
	return pattern == "" || pattern == resource || pattern == shortName(resource)
}

func shortName(resource string) string {
	return resource[strings.LastIndexByte(resource, '/')+1:]
}
