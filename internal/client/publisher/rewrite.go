package publisher

import (
	"context"
	"regexp"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/internal/client/accumulator"
)

// Rewrite returns other forms of a request's payloads, which mean the same, to
// be tried in turn. unsettled says that the topic's schema is changing, so that it
// may yet take what it has refused.
type Rewrite func(ctx context.Context, topic string, payloads [][]byte) (forms [][][]byte, unsettled bool)

func isRefusal(err error) bool { return status.Code(err) == codes.InvalidArgument }

// aboutSchema matches the words of the service, and of Google's emulator.
var aboutSchema = regexp.MustCompile(`(?i)schema|invalid data|could not parse`)

// publishRewritten tries a refused request again in the forms that Rewrite
// gives, so that a change of a topic's schema is not blamed on its messages.
func (p *Publisher) publishRewritten(ctx context.Context, request accumulator.Request, refused error) ([]string, error) {
	var parsed pubsubpb.PublishRequest
	if proto.Unmarshal(request.Body.Materialize(), &parsed) != nil {
		return nil, refused
	}
	payloads := make([][]byte, len(parsed.Messages))
	for i, m := range parsed.Messages {
		payloads[i] = m.Data
	}
	forms, unsettled := p.Rewrite(ctx, request.Topic, payloads)
	for _, form := range forms {
		for i, m := range parsed.Messages {
			m.Data = form[i]
		}
		body, err := proto.Marshal(&parsed)
		if err != nil {
			return nil, refused
		}
		request.Body, request.Bytes = mem.BufferSlice{mem.SliceBuffer(body)}, len(body)
		if ids, err := p.publish(ctx, request); !isRefusal(err) {
			return ids, err
		}
	}
	if why := refusal(refused).Error(); unsettled && aboutSchema.MatchString(why) {
		return nil, status.Errorf(codes.Unavailable, "its schema has just changed, and it does not take the new revision yet: %s", why)
	}
	return nil, refused
}
