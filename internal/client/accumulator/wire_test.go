package accumulator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
)

func generated(m *connector.Message) *pubsubpb.PubsubMessage {
	return &pubsubpb.PubsubMessage{Data: m.Data, Attributes: m.Attributes, OrderingKey: m.OrderingKey}
}

func FuzzWireMatchesTheGeneratedCode(f *testing.F) {
	f.Add([]byte("data"), "key", "value", "order", uint8(3))
	f.Add([]byte{}, "k", "", "", uint8(0))
	f.Add(make([]byte, 127), "", "", "é", uint8(255))
	f.Add(make([]byte, 20_000), string(make([]byte, 250)), string(make([]byte, 1024)), "", uint8(9))
	f.Fuzz(func(t *testing.T, data []byte, key, value, orderingKey string, count uint8) {
		var w wire
		var encoded attributes
		var messages []connector.Message
		want := &pubsubpb.PublishRequest{Topic: testTopic}
		for i := range int(count) + 1 {
			m := connector.Message{Data: data[:len(data)/(1+i%3)], Attributes: map[string]string{}, OrderingKey: orderingKey}
			for j := range i % 4 {
				m.Attributes[key+"xx"[:j]] = value
			}
			if size, err := encoded.check(testTopic, &m); err == nil {
				w.appendMessage(&m, size, encoded)
				messages = append(messages, m)
				want.Messages = append(want.Messages, generated(&m))
			}
		}

		request := w.freeze(testTopic).Materialize()
		var got pubsubpb.PublishRequest
		if err := proto.Unmarshal(request, &got); err != nil || !proto.Equal(&got, want) || len(request) != proto.Size(want) {
			t.Fatalf("%v: got %v, want %v", err, &got, want)
		}
		var decoded []connector.Message
		for field := range w.fields() {
			decoded = append(decoded, decodeField(field))
		}
		if diff := cmp.Diff(messages, decoded, cmpopts.EquateEmpty()); diff != "" {
			t.Fatal(diff)
		}
	})
}

func benchmarkMessage(size int) connector.Message {
	return connector.Message{Data: make([]byte, size), Attributes: map[string]string{"region": "europe-west1", "sequence": "1234567"}, ID: "1234567890"}
}

// One operation is one message, in batches of 250. Both ways check the limits,
// and keep the message safe from later changes.
func BenchmarkEncode(b *testing.B) {
	const batch = 250
	m := benchmarkMessage(256)
	b.Run("wire", func(b *testing.B) {
		b.ReportAllocs()
		var w wire
		var encoded attributes
		for i := 1; b.Loop(); i++ {
			size, _ := encoded.check(testTopic, &m)
			w.appendMessage(&m, size, encoded)
			if i%batch == 0 {
				w.freeze(testTopic)
				w.release()
			}
		}
	})
	b.Run("generated", func(b *testing.B) {
		b.ReportAllocs()
		request := &pubsubpb.PublishRequest{Topic: testTopic}
		for i := 1; b.Loop(); i++ {
			_, _ = limits.Check(testTopic, &m)
			kept := generated(&m)
			kept.Data, kept.Attributes = slices.Clone(m.Data), maps.Clone(m.Attributes)
			request.Messages = append(request.Messages, kept)
			if i%batch == 0 {
				if _, err := proto.Marshal(request); err != nil {
					b.Fatal(err)
				}
				request.Messages = request.Messages[:0]
			}
		}
	})
}

// One operation is one message, from Append to its outcome, without the call.
func BenchmarkAppend(b *testing.B) {
	for _, c := range []struct{ size, keys int }{{256, 0}, {10_000, 0}, {256, 1000}} {
		b.Run(fmt.Sprintf("bytes=%d/keys=%d", c.size, c.keys), func(b *testing.B) {
			b.ReportAllocs()
			config := testConfig()
			config.Send = func(context.Context, Request) Reply { return Reply{Verdict: Accepted} }
			a := New(config)
			defer a.Abort()
			keys := []string{""}
			for i := range c.keys {
				keys = append(keys[:i], fmt.Sprint("key", i))
			}
			m, bundle := benchmarkMessage(c.size), a.Begin(Wants{})
			for i := 0; b.Loop(); i++ {
				m.OrderingKey = keys[i%len(keys)]
				if err := bundle.Append(b.Context(), &m, nil, nil); err != nil {
					b.Fatal(err)
				}
			}
			if err := bundle.Wait(b.Context()); err != nil {
				b.Fatal(err)
			}
		})
	}
}
