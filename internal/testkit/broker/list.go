package broker

import (
	"maps"
	"slices"
	"strings"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

type pagedRequest interface {
	GetPageSize() int32
	GetPageToken() string
}

// page returns the items for one page of sorted keys. A token is the first key
// of its page, so it still works after that item is deleted.
func page[T any](request pagedRequest, keys []string, item func(key string) T) (items []T, nextToken string) {
	first, _ := slices.BinarySearch(keys, request.GetPageToken())
	keys = keys[first:]
	if size := int(request.GetPageSize()); size > 0 && size < len(keys) {
		keys, nextToken = keys[:size], keys[size]
	}
	for _, key := range keys {
		items = append(items, item(key))
	}
	return items, nextToken
}

// namesIn lists a project's resources, sorted.
func namesIn[T any](project string, resources map[string]*T) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(resources)), func(name string) bool {
		return !strings.HasPrefix(name, project+"/")
	})
}

// pageOfNames returns one page of the names of resources, which are in no order.
func pageOfNames[T any](request pagedRequest, resources []T, nameOf func(T) string) (listed []string, nextToken string) {
	for _, resource := range resources {
		listed = append(listed, nameOf(resource))
	}
	slices.Sort(listed)
	return page(request, listed, func(name string) string { return name })
}

func (b *Broker) listTopics(request *pb.ListTopicsRequest) (*pb.ListTopicsResponse, error) {
	topics, next := page(request, namesIn(request.Project, b.topics), func(name string) *pb.Topic { return b.topics[name].config })
	return &pb.ListTopicsResponse{Topics: topics, NextPageToken: next}, nil
}

func (b *Broker) listSubscriptions(request *pb.ListSubscriptionsRequest) (*pb.ListSubscriptionsResponse, error) {
	subscriptions, next := page(request, namesIn(request.Project, b.subscriptions), func(name string) *pb.Subscription { return b.subscriptions[name].config })
	return &pb.ListSubscriptionsResponse{Subscriptions: subscriptions, NextPageToken: next}, nil
}

func (b *Broker) listSnapshots(request *pb.ListSnapshotsRequest) (*pb.ListSnapshotsResponse, error) {
	snapshots, next := page(request, namesIn(request.Project, b.snapshots), func(name string) *pb.Snapshot { return b.snapshots[name].config })
	return &pb.ListSnapshotsResponse{Snapshots: snapshots, NextPageToken: next}, nil
}

func (b *Broker) listTopicSubscriptions(t *topic, request *pb.ListTopicSubscriptionsRequest) (*pb.ListTopicSubscriptionsResponse, error) {
	listed, next := pageOfNames(request, t.subscriptions, func(s *subscription) string { return s.config.Name })
	return &pb.ListTopicSubscriptionsResponse{Subscriptions: listed, NextPageToken: next}, nil
}

func (b *Broker) listTopicSnapshots(t *topic, request *pb.ListTopicSnapshotsRequest) (*pb.ListTopicSnapshotsResponse, error) {
	listed, next := pageOfNames(request, t.snapshots, func(s *snapshot) string { return s.config.Name })
	return &pb.ListTopicSnapshotsResponse{Snapshots: listed, NextPageToken: next}, nil
}
