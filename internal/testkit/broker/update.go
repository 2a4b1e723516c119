package broker

import (
	"slices"
	"strings"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
)

// masked returns a copy of old in which the fields that mask names are those of
// changed. Only the mutable fields, and what is nested in them, may be named.
func masked[M proto.Message](old, changed M, mask *fieldmaskpb.FieldMask, mutable ...string) (M, error) {
	if len(mask.GetPaths()) == 0 || !mask.IsValid(old) {
		return old, invalid("update_mask is %q; it must name fields of the resource, such as %q", mask.GetPaths(), mutable[0])
	}
	updated := proto.CloneOf(old)
	for _, path := range mask.Paths {
		steps := strings.Split(path, ".")
		if !slices.Contains(mutable, steps[0]) {
			return old, invalid("%s cannot be updated; these can: %s", steps[0], strings.Join(mutable, ", "))
		}
		to, from := updated.ProtoReflect(), changed.ProtoReflect()
		for i, step := range steps {
			switch field := to.Descriptor().Fields().ByName(protoreflect.Name(step)); {
			case i < len(steps)-1:
				to, from = to.Mutable(field).Message(), from.Get(field).Message()
			case from.Has(field):
				to.Set(field, from.Get(field))
			default:
				to.Clear(field)
			}
		}
	}
	return updated, nil
}

func (b *Broker) updateTopic(request *pb.UpdateTopicRequest) (*pb.Topic, error) {
	t, err := find("topics", b.topics, request.Topic.GetName())
	if err != nil {
		return nil, err
	}
	config, err := masked(t.config, request.Topic, request.UpdateMask, "schema_settings", "message_retention_duration", "labels",
		"message_storage_policy", "kms_key_name", "ingestion_data_source_settings", "message_transforms")
	if err != nil {
		return nil, err
	}
	return config, b.configureTopic(t, config)
}

func (b *Broker) updateSubscription(request *pb.UpdateSubscriptionRequest) (*pb.Subscription, error) {
	s, err := find("subscriptions", b.subscriptions, request.Subscription.GetName())
	if err != nil {
		return nil, err
	}
	config, err := masked(s.config, request.Subscription, request.UpdateMask, "ack_deadline_seconds", "push_config", "retry_policy",
		"dead_letter_policy", "enable_exactly_once_delivery", "retain_acked_messages", "message_retention_duration", "expiration_policy",
		"labels", "bigquery_config", "cloud_storage_config", "bigtable_config", "message_transforms")
	if err == nil {
		err = b.completeSubscription(config)
	}
	if err != nil {
		return nil, err
	}
	s.config = config
	if !config.RetainAckedMessages {
		s.history = nil
	}
	s.followPushConfig()
	s.changed()
	return config, nil
}

func (b *Broker) modifyPushConfig(request *pb.ModifyPushConfigRequest) (*emptypb.Empty, error) {
	_, err := b.updateSubscription(&pb.UpdateSubscriptionRequest{
		Subscription: &pb.Subscription{Name: request.Subscription, PushConfig: request.PushConfig},
		UpdateMask:   &fieldmaskpb.FieldMask{Paths: []string{"push_config"}},
	})
	return &emptypb.Empty{}, err
}

func (b *Broker) detachSubscription(s *subscription, _ *pb.DetachSubscriptionRequest) (*pb.DetachSubscriptionResponse, error) {
	s.config.Detached = true
	s.topic.subscriptions = without(s.topic.subscriptions, s)
	s.history = nil
	s.replace(nil)
	s.followPushConfig()
	return &pb.DetachSubscriptionResponse{}, nil
}

func (b *Broker) updateSnapshot(request *pb.UpdateSnapshotRequest) (*pb.Snapshot, error) {
	snap, err := find("snapshots", b.snapshots, request.Snapshot.GetName())
	if err != nil {
		return nil, err
	}
	snap.config, err = masked(snap.config, request.Snapshot, request.UpdateMask, "labels", "expire_time")
	return snap.config, err
}
