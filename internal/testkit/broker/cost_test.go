package broker_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func liveHeap() int {
	runtime.GC()
	runtime.GC() // The second empties the pools.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAckedMessagesAreFreed(t *testing.T) {
	const messages, size = 200, 100_000
	for _, ordered := range []bool{false, true} {
		h := newHarness(t, &pb.Subscription{EnableMessageOrdering: ordered})
		h.check(h.CreateTopic(topic + "-unread"))
		before := liveHeap()
		for i := range messages {
			m := connector.Message{Data: make([]byte, size), OrderingKey: fmt.Sprint(i % 7)}
			h.check(h.Publish(t.Context(), topic, m))
			h.check(h.Publish(t.Context(), topic+"-unread", m))
		}
		_, err := h.Receive(t.Context(), sub, messages)
		h.check(err)
		if kept := liveHeap() - before; kept > messages*size/20 {
			t.Errorf("ordered=%v: %d of %d bytes are still held", ordered, kept, messages*size)
		}
	}
}

// BenchmarkCycle publishes, delivers and acks 256-byte messages over loopback
// TCP, above a standing backlog. The time includes the generated client's.
func BenchmarkCycle(b *testing.B) {
	for _, keys := range []int{0, 1000} {
		for _, backlog := range []int{1000, 100_000, 10_000_000} {
			b.Run(fmt.Sprintf("keys=%d/backlog=%d", keys, backlog), func(b *testing.B) { cycle(b, keys, backlog) })
		}
	}
}

func cycle(b *testing.B, keys, backlog int) {
	h := newHarness(b, &pb.Subscription{EnableMessageOrdering: keys > 0})
	template := connector.Message{Data: make([]byte, 256), Attributes: map[string]string{"source": "benchmark", "kind": "order"}}
	templates := slices.Repeat([]connector.Message{template}, max(1, keys))
	for i := range keys {
		templates[i].OrderingKey = fmt.Sprint("key-", i)
	}
	h.check(h.Preload(topic, backlog, templates...))

	address, err := h.Listen("127.0.0.1:0")
	h.check(err)
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(broker.MaxFrameBytes)))
	h.check(err)
	defer conn.Close()
	publisher := pb.NewPublisherClient(conn)
	h.client = pb.NewSubscriberClient(conn)
	stream, err := h.client.StreamingPull(b.Context())
	h.check(err)
	h.check(stream.Send(&pb.StreamingPullRequest{Subscription: sub, StreamAckDeadlineSeconds: 600, MaxOutstandingMessages: 1000}))

	messages := 0
	for b.Loop() {
		response, err := stream.Recv()
		h.check(err)
		publish := &pb.PublishRequest{Topic: topic}
		var ackIDs []string
		for _, m := range response.ReceivedMessages {
			m.Message.OrderingKey = response.ReceivedMessages[0].Message.OrderingKey
			publish.Messages, ackIDs = append(publish.Messages, m.Message), append(ackIDs, m.AckId)
		}
		_, err = publisher.Publish(b.Context(), publish)
		h.check(err)
		h.check(h.ack(ackIDs...))
		messages += len(ackIDs)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(messages), "ns/message")
}
