package broker

import (
	"strings"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

// Method is the full gRPC name of a Pub/Sub call.
type Method string

// The methods that the broker implements.
const (
	AnyMethod Method = ""

	Publish           Method = pb.Publisher_Publish_FullMethodName
	StreamingPull     Method = pb.Subscriber_StreamingPull_FullMethodName
	Pull              Method = pb.Subscriber_Pull_FullMethodName
	Acknowledge       Method = pb.Subscriber_Acknowledge_FullMethodName
	ModifyAckDeadline Method = pb.Subscriber_ModifyAckDeadline_FullMethodName
	Seek              Method = pb.Subscriber_Seek_FullMethodName

	CreateTopic            Method = pb.Publisher_CreateTopic_FullMethodName
	GetTopic               Method = pb.Publisher_GetTopic_FullMethodName
	UpdateTopic            Method = pb.Publisher_UpdateTopic_FullMethodName
	ListTopics             Method = pb.Publisher_ListTopics_FullMethodName
	ListTopicSubscriptions Method = pb.Publisher_ListTopicSubscriptions_FullMethodName
	ListTopicSnapshots     Method = pb.Publisher_ListTopicSnapshots_FullMethodName
	DeleteTopic            Method = pb.Publisher_DeleteTopic_FullMethodName
	DetachSubscription     Method = pb.Publisher_DetachSubscription_FullMethodName

	CreateSubscription Method = pb.Subscriber_CreateSubscription_FullMethodName
	GetSubscription    Method = pb.Subscriber_GetSubscription_FullMethodName
	UpdateSubscription Method = pb.Subscriber_UpdateSubscription_FullMethodName
	ModifyPushConfig   Method = pb.Subscriber_ModifyPushConfig_FullMethodName
	ListSubscriptions  Method = pb.Subscriber_ListSubscriptions_FullMethodName
	DeleteSubscription Method = pb.Subscriber_DeleteSubscription_FullMethodName
	CreateSnapshot     Method = pb.Subscriber_CreateSnapshot_FullMethodName
	GetSnapshot        Method = pb.Subscriber_GetSnapshot_FullMethodName
	UpdateSnapshot     Method = pb.Subscriber_UpdateSnapshot_FullMethodName
	ListSnapshots      Method = pb.Subscriber_ListSnapshots_FullMethodName
	DeleteSnapshot     Method = pb.Subscriber_DeleteSnapshot_FullMethodName

	CreateSchema         Method = pb.SchemaService_CreateSchema_FullMethodName
	GetSchema            Method = pb.SchemaService_GetSchema_FullMethodName
	ListSchemas          Method = pb.SchemaService_ListSchemas_FullMethodName
	ListSchemaRevisions  Method = pb.SchemaService_ListSchemaRevisions_FullMethodName
	CommitSchema         Method = pb.SchemaService_CommitSchema_FullMethodName
	RollbackSchema       Method = pb.SchemaService_RollbackSchema_FullMethodName
	DeleteSchemaRevision Method = pb.SchemaService_DeleteSchemaRevision_FullMethodName
	DeleteSchema         Method = pb.SchemaService_DeleteSchema_FullMethodName
	ValidateSchema       Method = pb.SchemaService_ValidateSchema_FullMethodName
	ValidateMessage      Method = pb.SchemaService_ValidateMessage_FullMethodName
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
