package broker_test

import (
	"bytes"
	"log"
	"net/http"
	"strings"
	"testing"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func TestWhatIsNotDoneIsRefusedOrLogged(t *testing.T) {
	var logged bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	h := newHarness(t, &pb.Subscription{})
	if logged.Len() > 0 {
		t.Errorf("the defaults logged %q", &logged)
	}
	h.wantCode(h.CreateSubscription(&pb.Subscription{Name: sub + "-2", Topic: topic, MessageTransforms: []*pb.MessageTransform{{}}}), codes.Unimplemented)
	h.check(h.CreateSubscription(&pb.Subscription{Name: sub + "-2", Topic: topic, BigqueryConfig: &pb.BigQueryConfig{Table: "a.b.c"}}))
	if !strings.Contains(logged.String(), "exports nothing") || !strings.Contains(logged.String(), sub+"-2") {
		t.Errorf("an export logged %q", &logged)
	}
}

func (h *harness) createSchema(kind pb.Schema_Type, definition string) error {
	request := &pb.CreateSchemaRequest{Parent: "projects/p", SchemaId: "events", Schema: &pb.Schema{Type: kind, Definition: definition}}
	return h.Do(h.Context(), broker.CreateSchema, request, nil)
}

// useSchema names nested fields in its mask, as Google's samples do.
func (h *harness) useSchema(encoding pb.Encoding) {
	h.check(h.Do(h.Context(), broker.UpdateTopic, &pb.UpdateTopicRequest{
		Topic:      &pb.Topic{Name: topic, SchemaSettings: &pb.SchemaSettings{Schema: "projects/p/schemas/events", Encoding: encoding}},
		UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"schema_settings.schema", "schema_settings.encoding"}},
	}, nil))
}

func (h *harness) tryPublish(payload string) error {
	return h.Publish(h.Context(), topic, connector.Message{Data: []byte(payload)})
}

func TestProtobufSchemas(t *testing.T) {
	h := newHarness(t, &pb.Subscription{})
	for _, bad := range []string{"message A {", "message A {} message B {}", `import "google/protobuf/empty.proto"; message A {}`, "message A {}" + strings.Repeat(" ", 300<<10)} {
		h.wantCode(h.createSchema(pb.Schema_PROTOCOL_BUFFER, bad), codes.InvalidArgument)
	}
	h.check(h.createSchema(pb.Schema_PROTOCOL_BUFFER, `syntax = "proto2"; message A { required int32 n = 1; message B {} optional B b = 2; }`))
	h.useSchema(pb.Encoding_BINARY)
	h.check(h.tryPublish("\x08\x01"))
	h.wantCode(h.tryPublish("\x08"), codes.InvalidArgument)
	h.wantCode(h.tryPublish("\x12\x00"), codes.InvalidArgument)
	h.useSchema(pb.Encoding_JSON)
	h.check(h.tryPublish(`{"n": 1, "b": {}}`))
	h.wantCode(h.tryPublish(`{"n": "one"}`), codes.InvalidArgument)
}

func TestAvroOfAHugeSizeOrDepthIsRefused(t *testing.T) {
	h := newHarness(t, &pb.Subscription{})
	h.check(h.createSchema(pb.Schema_AVRO, `{"type": "record", "name": "R", "fields": [
		{"name": "next", "type": ["null", "R"]}, {"name": "nulls", "type": {"type": "array", "items": "null"}}]}`))
	h.useSchema(pb.Encoding_BINARY)
	h.check(h.tryPublish("\x00\x02\x00"))
	h.wantCode(h.tryPublish("\x00\xfe\xff\xff\xff\xff\xff\x01\x00"), codes.InvalidArgument)
	h.wantCode(h.tryPublish(strings.Repeat("\x02", 1<<20)), codes.InvalidArgument)
	h.useSchema(pb.Encoding_JSON)
	h.wantCode(h.tryPublish(strings.Repeat(`{"next": {"R": `, 1<<16)), codes.InvalidArgument)
}

func TestFaultsHitREST(t *testing.T) {
	h := newHarness(t, &pb.Subscription{})
	address, err := h.Listen("127.0.0.1:0")
	h.check(err)
	h.Inject(broker.Rule{Method: broker.GetTopic, Resource: topic, Refuse: codes.Unavailable, Times: 1})
	for _, want := range []int{http.StatusServiceUnavailable, http.StatusOK} {
		response, err := http.Get("http://" + address + "/v1/" + topic)
		h.check(err)
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("got %s, want %d", response.Status, want)
		}
	}
}
