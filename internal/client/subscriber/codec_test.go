package subscriber

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/beampubsub/beampubsub/connector"
)

func sampleResponse(tb testing.TB, messages int) []byte {
	r := &pubsubpb.StreamingPullResponse{SubscriptionProperties: &pubsubpb.StreamingPullResponse_SubscriptionProperties{MessageOrderingEnabled: true}}
	for i := range messages {
		r.ReceivedMessages = append(r.ReceivedMessages, &pubsubpb.ReceivedMessage{
			AckId: strings.Repeat("a", 170) + strconv.Itoa(i), DeliveryAttempt: 2,
			Message: &pubsubpb.PubsubMessage{
				Data: bytes.Repeat([]byte{byte(i)}, 256), Attributes: map[string]string{"kind": "order", "n": strconv.Itoa(i)},
				MessageId: strconv.Itoa(i), OrderingKey: "key", PublishTime: &timestamppb.Timestamp{Seconds: 1767225600, Nanos: 5},
			},
		})
	}
	wire, err := proto.Marshal(r)
	if err != nil {
		tb.Fatal(err)
	}
	return wire
}

func decodeGenerated(wire []byte) (r response, err error) {
	var generated pubsubpb.StreamingPullResponse
	if err := proto.Unmarshal(wire, &generated); err != nil {
		return r, err
	}
	p := generated.GetSubscriptionProperties()
	r.hasProperties, r.properties = p != nil, properties{p.GetExactlyOnceDeliveryEnabled(), p.GetMessageOrderingEnabled()}
	r.messages, r.deliveries = make([]connector.Message, len(generated.ReceivedMessages)), make([]delivery, len(generated.ReceivedMessages))
	for i, received := range generated.ReceivedMessages {
		m := received.GetMessage()
		r.messages[i] = connector.Message{Data: m.GetData(), Attributes: m.GetAttributes(), OrderingKey: m.GetOrderingKey(), ID: m.GetMessageId(), DeliveryAttempt: int(received.DeliveryAttempt)}
		if m.GetPublishTime() != nil {
			r.messages[i].PublishTime = m.GetPublishTime().AsTime()
		}
		r.deliveries[i] = delivery{received.AckId, identify(m.GetMessageId(), r.messages[i].PublishTime)}
	}
	return r, nil
}

func inFrames(wire []byte, size int) (frames mem.BufferSlice) {
	for frame := range slices.Chunk(wire, size) {
		frames = append(frames, mem.SliceBuffer(frame))
	}
	return frames
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte{}, uint16(0))
	for _, frameSize := range []uint16{0, 6, 500, frameBytes} {
		f.Add(sampleResponse(f, 3), frameSize)
		f.Add(sampleResponse(f, 2)[:300], frameSize)
		f.Add(append([]byte{15 << 3, 1}, sampleResponse(f, 1)...), frameSize) // A field that is unknown today.
	}
	f.Fuzz(func(t *testing.T, wire []byte, frameSize uint16) {
		var got response
		buffer := bytes.Clone(wire)
		err := codec{}.Unmarshal(inFrames(buffer, int(frameSize)+1), &got)
		clear(buffer) // It goes back to a pool.
		want, refused := decodeGenerated(wire)
		if refused != nil {
			return // We may accept more, such as text that is not UTF-8.
		}
		if diff := cmp.Diff(want, got, cmp.AllowUnexported(got, properties{}, delivery{}, identity{}), cmpopts.IgnoreFields(got, "bytes", "wire"), cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("error %v, and difference %s", err, diff)
		}
	})
}

func TestACutResponseIsRefused(t *testing.T) {
	if err := (codec{}).Unmarshal(inFrames(sampleResponse(t, 2)[:300], 100), new(response)); err == nil {
		t.Error("no error")
	}
}

func BenchmarkDecode(b *testing.B) {
	frames := inFrames(sampleResponse(b, 1000), frameBytes)
	b.Run("own", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			_ = codec{}.Unmarshal(frames, new(response))
		}
	})
	b.Run("generated", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			_, _ = decodeGenerated(frames.Materialize())
		}
	})
}
