package publisher

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
)

// answering answers the calls of one method itself.
func answering(method string, answer func(reply any) error) grpc.DialOption {
	return grpc.WithUnaryInterceptor(func(ctx context.Context, name string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if strings.HasSuffix(name, "/"+method) {
			return answer(reply)
		}
		return invoke(ctx, name, request, reply, conn, options...)
	})
}

func TestASpentAdministrativeQuotaIsAnAnswer(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		p := f.open(answering("GetTopic", func(any) error { return status.Error(codes.ResourceExhausted, "quota") }))
		if err := p.Check(t.Context()); err != nil {
			t.Error(err)
		}
		f.expectPublished(p, "a")
	})
}

func TestARefusalKeepsTheCauseInItsDetails(t *testing.T) {
	for _, key := range []string{"message", "revisionInfo"} {
		inFakeTime(t, func(t *testing.T, f *fixture) {
			refused, err := status.New(codes.InvalidArgument, "failed schema validation").
				WithDetails(&errdetails.ErrorInfo{Reason: "INVALID_JSON_AVRO_MESSAGE", Metadata: map[string]string{key: "no field price"}})
			if err != nil {
				t.Fatal(err)
			}
			p := f.open(answering("Publish", func(any) error { return refused.Err() }))
			expectError(t, publish(t.Context(), p, []byte("a")), false, `"failed schema validation", reason "INVALID_JSON_AVRO_MESSAGE": "no field price"`)
		})
	}
}

func TestTheServicesOwnAttributesGoOnOnlyWhereTheyAreTrue(t *testing.T) {
	stripped := []string{"googclient_schemaencoding", "own"}
	for name, c := range map[string]struct {
		getTopic func(reply any) error
		want     []string
	}{
		"no schema": {func(any) error { return nil }, []string{"googclient_schemaencoding", "googclient_schemaname", "googclient_schemarevisionid", "own"}},
		"unknown":   {func(any) error { return status.Error(codes.PermissionDenied, "no") }, stripped},
		"a schema": {func(reply any) error {
			reply.(*pubsubpb.Topic).SchemaSettings = &pubsubpb.SchemaSettings{Schema: "projects/p/schemas/new"}
			return nil
		}, stripped},
	} {
		inFakeTime(t, func(t *testing.T, f *fixture) {
			m := connector.Message{Attributes: map[string]string{
				"own": "a", "googclient_deliveryattempt": "3",
				"googclient_schemaname": "projects/p/schemas/old", "googclient_schemarevisionid": "1", "googclient_schemaencoding": "JSON",
			}}
			b := f.open(answering("GetTopic", c.getTopic)).Begin(accumulator.Wants{})
			defer b.End()
			if err := b.Append(t.Context(), &m, nil, nil); err != nil || b.Wait(t.Context()) != nil {
				t.Fatal(name, err)
			}
			got, err := f.Receive(t.Context(), subscription, 1)
			if err != nil {
				t.Fatal(err)
			}
			if keys := slices.Sorted(maps.Keys(got[0].Attributes)); !slices.Equal(keys, c.want) || len(m.Attributes) != 5 {
				t.Errorf("%s: sent %q, and left the caller %v", name, keys, m.Attributes)
			}
		})
	}
}
