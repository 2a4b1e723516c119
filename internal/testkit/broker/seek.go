package broker

import (
	"slices"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// snapshot holds what a subscription had not acked, and all published since.
type snapshot struct {
	config   *pb.Snapshot
	topic    *topic
	messages []message
}

func (b *Broker) createSnapshot(request *pb.CreateSnapshotRequest) (*pb.Snapshot, error) {
	if err := checkNewName("snapshots", b.snapshots, request.Name); err != nil {
		return nil, err
	}
	s, err := find("subscriptions", b.subscriptions, request.Subscription)
	if err != nil {
		return nil, err
	}
	snap := &snapshot{
		config:   &pb.Snapshot{Name: request.Name, Topic: s.config.Topic, Labels: request.Labels, ExpireTime: timestamppb.New(time.Now().Add(7 * day))},
		topic:    s.topic,
		messages: s.unacked(),
	}
	b.snapshots[request.Name] = snap
	s.topic.snapshots = append(s.topic.snapshots, snap)
	return snap.config, nil
}

func (b *Broker) getSnapshot(snap *snapshot, _ *pb.GetSnapshotRequest) (*pb.Snapshot, error) {
	return snap.config, nil
}

func (b *Broker) deleteSnapshot(snap *snapshot, request *pb.DeleteSnapshotRequest) (*emptypb.Empty, error) {
	snap.topic.snapshots = without(snap.topic.snapshots, snap)
	delete(b.snapshots, request.Snapshot)
	return &emptypb.Empty{}, nil
}

func (b *Broker) seek(s *subscription, request *pb.SeekRequest) (*pb.SeekResponse, error) {
	switch target := request.Target.(type) {
	case *pb.SeekRequest_Time:
		s.replace(s.publishedSince(target.Time.AsTime()))
	case *pb.SeekRequest_Snapshot:
		snap, err := find("snapshots", b.snapshots, target.Snapshot)
		if err != nil {
			return nil, err
		}
		if snap.topic != s.topic {
			return nil, status.Errorf(codes.FailedPrecondition, "snapshot %q is of another topic than subscription %q", target.Snapshot, request.Subscription)
		}
		s.replace(slices.Clone(snap.messages))
	default:
		return nil, invalid("a seek needs a time or a snapshot")
	}
	return &pb.SeekResponse{}, nil
}

// publishedSince lists what is still stored from t on, some of it twice.
func (s *subscription) publishedSince(t time.Time) []message {
	messages := s.unacked()
	for _, retained := range slices.Concat(s.history, s.topic.history) {
		messages = retained.appendTo(messages)
	}
	return slices.DeleteFunc(messages, func(m message) bool { return time.Unix(0, m.published).Before(t) })
}
