package nativeread

import (
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/protox"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/beampubsub/beampubsub/connector"
)

func TestWhatDataflowDeliversBecomesAMessage(t *testing.T) {
	happened, published := time.UnixMilli(1000), time.UnixMilli(2000)
	attributes := map[string]string{"k": "v"}
	for _, c := range []struct {
		fn       toMessageFn
		received *pubsubpb.PubsubMessage
		want     connector.Message
	}{
		{
			toMessageFn{Subscription: "s"},
			&pubsubpb.PubsubMessage{Data: []byte("tea"), Attributes: attributes, OrderingKey: "key", MessageId: "7", PublishTime: timestamppb.New(published)},
			connector.Message{Data: []byte("tea"), Attributes: attributes, OrderingKey: "key", ID: "7", PublishTime: published, EventTime: happened, Subscription: "s"},
		},
		{toMessageFn{ByPublishTime: true}, &pubsubpb.PubsubMessage{}, connector.Message{PublishTime: happened, EventTime: happened}},
		{toMessageFn{}, &pubsubpb.PubsubMessage{}, connector.Message{EventTime: happened}},
	} {
		got, err := c.fn.ProcessElement(mtime.FromTime(happened), protox.MustEncode(c.received))
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Error(err, diff)
		}
	}
}
