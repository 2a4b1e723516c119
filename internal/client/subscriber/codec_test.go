package subscriber

import (
	"bytes"
	"strconv"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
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
	r.messages, r.ackIDs = make([]connector.Message, len(generated.ReceivedMessages)), make([]string, len(generated.ReceivedMessages))
	for i, received := range generated.ReceivedMessages {
		m := received.GetMessage()
		r.ackIDs[i] = received.AckId
		r.messages[i] = connector.Message{Data: m.GetData(), Attributes: m.GetAttributes(), OrderingKey: m.GetOrderingKey(), ID: m.GetMessageId(), DeliveryAttempt: int(received.DeliveryAttempt)}
		if m.GetPublishTime() != nil {
			r.messages[i].PublishTime = m.GetPublishTime().AsTime()
		}
	}
	return r, nil
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte{})
	f.Add(sampleResponse(f, 2))
	f.Add(sampleResponse(f, 2)[:300])
	f.Fuzz(func(t *testing.T, wire []byte) {
		var got response
		buffer := bytes.Clone(wire)
		err := got.decode(buffer)
		clear(buffer) // It goes back to a pool.
		want, refused := decodeGenerated(wire)
		if refused != nil {
			return // We may accept more, such as text that is not UTF-8.
		}
		if diff := cmp.Diff(want, got, cmp.AllowUnexported(got, properties{}), cmpopts.IgnoreFields(got, "bytes", "wire"), cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("error %v, and difference %s", err, diff)
		}
	})
}

func TestACutResponseIsRefused(t *testing.T) {
	if err := new(response).decode(sampleResponse(t, 2)[:300]); err == nil {
		t.Error("no error")
	}
}

func BenchmarkDecode(b *testing.B) {
	wire := sampleResponse(b, 1000)
	b.Run("own", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			_ = new(response).decode(wire)
		}
	})
	b.Run("generated", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			_, _ = decodeGenerated(wire)
		}
	})
}
