package broker

import (
	"cmp"
	"slices"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/beampubsub/beampubsub/internal/message/filter"
)

const (
	day               = 24 * time.Hour
	defaultRetention  = 7 * day
	defaultExpiration = 31 * day
)

type topic struct {
	config        *pb.Topic
	schema        *topicSchema // Nil if it has none.
	subscriptions []*subscription
	snapshots     []*snapshot
	history       []batch // Kept only if the topic retains messages.
	stats         TopicStats
}

func (t *topic) retains() bool { return t.config.MessageRetentionDuration != nil }

func find[T any](collection string, resources map[string]*T, name string) (*T, error) {
	if resource, ok := resources[name]; ok {
		return resource, nil
	}
	if err := checkName(collection, name); err != nil {
		return nil, err
	}
	return nil, notFound(name)
}

func notFound(name string) error {
	return status.Errorf(codes.NotFound, "Resource not found (resource=%s).", shortName(name))
}

func checkNewName[T any](collection string, resources map[string]*T, name string) error {
	if _, ok := resources[name]; ok {
		return status.Errorf(codes.AlreadyExists, "Resource already exists in the project (resource=%s).", shortName(name))
	}
	return checkName(collection, name)
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

func (b *Broker) createTopic(config *pb.Topic) (*pb.Topic, error) {
	if err := checkNewName("topics", b.topics, config.Name); err != nil {
		return nil, err
	}
	t := &topic{}
	if err := b.configureTopic(t, config); err != nil {
		return nil, err
	}
	b.topics[config.Name] = t
	return config, nil
}

// configureTopic checks config, and makes it t's.
func (b *Broker) configureTopic(t *topic, config *pb.Topic) (err error) {
	schema := t.schema
	// Settings that stay as they are may name a schema that was deleted.
	if !proto.Equal(config.SchemaSettings, t.config.GetSchemaSettings()) {
		schema, err = b.resolveSchema(config.SchemaSettings)
	}
	if err == nil {
		err = b.checkTopicSupport(config)
	}
	if err != nil {
		return err
	}
	t.config, t.schema = config, schema
	if !t.retains() {
		t.history = nil
	}
	for _, s := range t.subscriptions {
		s.config.TopicMessageRetentionDuration = config.MessageRetentionDuration
	}
	return nil
}

func (b *Broker) getTopic(t *topic, _ *pb.GetTopicRequest) (*pb.Topic, error) {
	return t.config, nil
}

func (b *Broker) deleteTopic(t *topic, request *pb.DeleteTopicRequest) (*emptypb.Empty, error) {
	for _, s := range t.subscriptions {
		s.config.Topic = "_deleted-topic_"
	}
	delete(b.topics, request.Topic)
	return &emptypb.Empty{}, nil
}

func (b *Broker) createSubscription(config *pb.Subscription) (*pb.Subscription, error) {
	if err := checkNewName("subscriptions", b.subscriptions, config.Name); err != nil {
		return nil, err
	}
	t, err := find("topics", b.topics, config.Topic)
	if err != nil {
		return nil, err
	}
	if err := b.completeSubscription(config); err != nil {
		return nil, err
	}
	wanted, err := filter.Parse(config.Filter)
	if err != nil {
		return nil, invalid("invalid filter: %v", err)
	}
	s := &subscription{broker: b, topic: t, config: config, filter: wanted}
	b.subscriptions[config.Name] = s
	t.subscriptions = append(t.subscriptions, s)
	config.TopicMessageRetentionDuration, config.Detached = t.config.MessageRetentionDuration, false
	s.followPushConfig()
	return config, nil
}

// completeSubscription fills in the service's defaults, and checks its ranges.
func (b *Broker) completeSubscription(config *pb.Subscription) error {
	config.State = pb.Subscription_ACTIVE
	config.PushConfig = cmp.Or(config.PushConfig, &pb.PushConfig{})
	if config.EnableExactlyOnceDelivery {
		config.AckDeadlineSeconds = cmp.Or(config.AckDeadlineSeconds, 60)
	}
	config.AckDeadlineSeconds = cmp.Or(config.AckDeadlineSeconds, minDeadlineSeconds)
	config.MessageRetentionDuration = cmp.Or(config.MessageRetentionDuration, durationpb.New(defaultRetention))
	config.ExpirationPolicy = cmp.Or(config.ExpirationPolicy, &pb.ExpirationPolicy{Ttl: durationpb.New(defaultExpiration)})

	if err := checkDeadline("ack_deadline_seconds", config.AckDeadlineSeconds, minDeadlineSeconds); err != nil {
		return err
	}
	if retention := config.MessageRetentionDuration.AsDuration(); retention < 10*time.Minute || retention > 31*day {
		return invalid("message_retention_duration is %v; it must be from 10 minutes to 31 days", retention)
	}
	if ttl := config.ExpirationPolicy.Ttl; ttl != nil && ttl.AsDuration() < day {
		return invalid("expiration_policy.ttl is %v; it must be at least a day", ttl.AsDuration())
	}
	if err := cmp.Or(checkPushConfig(config), completeRetryPolicy(config.RetryPolicy), b.completeDeadLetterPolicy(config.DeadLetterPolicy)); err != nil {
		return err
	}
	return b.checkSubscriptionSupport(config)
}

func (b *Broker) completeDeadLetterPolicy(policy *pb.DeadLetterPolicy) error {
	if policy == nil {
		return nil
	}
	policy.MaxDeliveryAttempts = cmp.Or(policy.MaxDeliveryAttempts, minDeliveryAttempts)
	if n := policy.MaxDeliveryAttempts; n < minDeliveryAttempts || n > maxDeliveryAttempts {
		return invalid("max_delivery_attempts is %d; it must be from %d to %d", n, minDeliveryAttempts, maxDeliveryAttempts)
	}
	_, err := find("topics", b.topics, policy.DeadLetterTopic)
	return err
}

func checkDeadline(field string, seconds, least int32) error {
	if seconds < least || seconds > maxDeadlineSeconds {
		return invalid("%s is %d; it must be from %d to %d", field, seconds, least, maxDeadlineSeconds)
	}
	return nil
}

func (b *Broker) getSubscription(s *subscription, _ *pb.GetSubscriptionRequest) (*pb.Subscription, error) {
	return s.config, nil
}

func (b *Broker) deleteSubscription(s *subscription, _ *pb.DeleteSubscriptionRequest) (*emptypb.Empty, error) {
	s.delete()
	return &emptypb.Empty{}, nil
}
