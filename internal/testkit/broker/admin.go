package broker

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
)

const day = 24 * time.Hour

type topic struct {
	config        *pb.Topic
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

// namesIn lists a project's resources, always as one page.
func namesIn[T any](project string, resources map[string]*T) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(resources)), func(name string) bool {
		return !strings.HasPrefix(name, project+"/")
	})
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

func (b *Broker) createTopic(config *pb.Topic) (*pb.Topic, error) {
	if err := checkNewName("topics", b.topics, config.Name); err != nil {
		return nil, err
	}
	b.topics[config.Name] = &topic{config: config}
	return config, nil
}

func (b *Broker) getTopic(request *pb.GetTopicRequest) (*pb.Topic, error) {
	t, err := find("topics", b.topics, request.Topic)
	if err != nil {
		return nil, err
	}
	return t.config, nil
}

func (b *Broker) listTopics(request *pb.ListTopicsRequest) (*pb.ListTopicsResponse, error) {
	var response pb.ListTopicsResponse
	for _, name := range namesIn(request.Project, b.topics) {
		response.Topics = append(response.Topics, b.topics[name].config)
	}
	return &response, nil
}

func (b *Broker) deleteTopic(request *pb.DeleteTopicRequest) (*emptypb.Empty, error) {
	t, err := find("topics", b.topics, request.Topic)
	if err != nil {
		return nil, err
	}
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
	filter, err := parseFilter(config.Filter)
	if err != nil {
		return nil, invalid("invalid filter: %v", err)
	}
	s := newSubscription(b, t, config, filter)
	b.subscriptions[config.Name] = s
	t.subscriptions = append(t.subscriptions, s)
	return config, nil
}

// completeSubscription fills in the service's defaults, and checks its ranges.
func (b *Broker) completeSubscription(config *pb.Subscription) error {
	config.State = pb.Subscription_ACTIVE
	if config.EnableExactlyOnceDelivery {
		config.AckDeadlineSeconds = cmp.Or(config.AckDeadlineSeconds, 60)
	}
	config.AckDeadlineSeconds = cmp.Or(config.AckDeadlineSeconds, minDeadlineSeconds)
	config.MessageRetentionDuration = cmp.Or(config.MessageRetentionDuration, durationpb.New(7*day))
	config.ExpirationPolicy = cmp.Or(config.ExpirationPolicy, &pb.ExpirationPolicy{Ttl: durationpb.New(31 * day)})

	if err := checkDeadline("ack_deadline_seconds", config.AckDeadlineSeconds, minDeadlineSeconds); err != nil {
		return err
	}
	if retention := config.MessageRetentionDuration.AsDuration(); retention < 10*time.Minute || retention > 31*day {
		return invalid("message_retention_duration is %v; it must be from 10 minutes to 31 days", retention)
	}
	if ttl := config.ExpirationPolicy.Ttl; ttl != nil && ttl.AsDuration() < day {
		return invalid("expiration_policy.ttl is %v; it must be at least a day", ttl.AsDuration())
	}
	policy := config.DeadLetterPolicy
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

func (b *Broker) getSubscription(request *pb.GetSubscriptionRequest) (*pb.Subscription, error) {
	s, err := find("subscriptions", b.subscriptions, request.Subscription)
	if err != nil {
		return nil, err
	}
	return s.config, nil
}

func (b *Broker) listSubscriptions(request *pb.ListSubscriptionsRequest) (*pb.ListSubscriptionsResponse, error) {
	var response pb.ListSubscriptionsResponse
	for _, name := range namesIn(request.Project, b.subscriptions) {
		response.Subscriptions = append(response.Subscriptions, b.subscriptions[name].config)
	}
	return &response, nil
}

func (b *Broker) deleteSubscription(request *pb.DeleteSubscriptionRequest) (*emptypb.Empty, error) {
	s, err := find("subscriptions", b.subscriptions, request.Subscription)
	if err != nil {
		return nil, err
	}
	s.delete()
	return &emptypb.Empty{}, nil
}
