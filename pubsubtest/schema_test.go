package pubsubtest_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
)

const (
	orderV1 = `{"type": "record", "name": "Order", "fields": [{"name": "cents", "type": "long"}]}`
	orderV2 = `{"type": "record", "name": "Order", "fields": [{"name": "cents", "type": "long"}, {"name": "item", "type": "string", "default": ""}]}`
)

func (s *scene) schemas() pb.SchemaServiceClient { return pb.NewSchemaServiceClient(s.conn) }

// createSchema makes the scene's schema, and returns the ID of each revision.
func (s *scene) createSchema(first string, later ...string) (name string, revisions []string) {
	s.Helper()
	_, id, _ := strings.Cut(s.topic, "/topics/")
	created, err := s.schemas().CreateSchema(s.ctx, &pb.CreateSchemaRequest{Parent: project, SchemaId: id, Schema: &pb.Schema{Type: pb.Schema_AVRO, Definition: first}})
	s.check(err)
	revisions = []string{created.RevisionId}
	for _, definition := range later {
		revision, err := s.server.CommitSchema(created.Name, definition)
		s.check(err)
		revisions = append(revisions, revision)
	}
	return created.Name, revisions
}

func (s *scene) setSchema(settings *pb.SchemaSettings) error {
	_, err := s.UpdateTopic(s.ctx, &pb.UpdateTopicRequest{Topic: &pb.Topic{Name: s.topic, SchemaSettings: settings}, UpdateMask: mask("schema_settings")})
	return err
}

func mask(paths ...string) *fieldmaskpb.FieldMask { return &fieldmaskpb.FieldMask{Paths: paths} }

func messagesAreStamped(s *scene) {
	name, revisions := s.createSchema(orderV1, orderV2)
	wantStamp := func(payload, revision string) {
		s.Helper()
		s.check(s.tryPublish(&pb.PubsubMessage{Data: []byte(payload), Attributes: map[string]string{"k": "v", "googclient_schemaname": "another"}}))
		want := map[string]string{"k": "v", "googclient_schemaname": name, "googclient_schemarevisionid": revision, "googclient_schemaencoding": "JSON"}
		if got := s.pull(1)[0].Message; string(got.Data) != payload || !maps.Equal(got.Attributes, want) {
			s.Errorf("got %v, want %s with %v", got, payload, want)
		}
	}
	s.check(s.setSchema(&pb.SchemaSettings{Schema: name, Encoding: pb.Encoding_JSON}))
	s.wantCode(s.tryPublish(&pb.PubsubMessage{Data: []byte(`{"cents": 0}`)}, &pb.PubsubMessage{Data: []byte(`{}`)}), codes.InvalidArgument)
	wantStamp(`{"cents": 1}`, revisions[0])
	wantStamp(`{"cents": 2, "item": "tea"}`, revisions[1])

	s.check(s.setSchema(&pb.SchemaSettings{Schema: name, Encoding: pb.Encoding_JSON, LastRevisionId: revisions[0]}))
	wantStamp(`{"cents": 3, "item": "tea"}`, revisions[0])
	s.check(s.setSchema(&pb.SchemaSettings{Schema: name, Encoding: pb.Encoding_JSON, FirstRevisionId: revisions[1]}))
	s.wantCode(s.tryPublish(&pb.PubsubMessage{Data: []byte(`{"cents": 4}`)}), codes.InvalidArgument)
}

func schemasComeAndGo(s *scene) {
	name, revisions := s.createSchema(orderV1, orderV2)
	get := func(name string, view pb.SchemaView) string {
		schema, err := s.schemas().GetSchema(s.ctx, &pb.GetSchemaRequest{Name: name, View: view})
		s.check(err)
		return schema.Definition
	}
	if get(name, pb.SchemaView_FULL) != orderV2 || get(name+"@"+revisions[0], 0) != orderV1 || get(name, pb.SchemaView_BASIC) != "" {
		s.Error("GetSchema gave a wrong revision or view")
	}
	_, err := s.server.CommitSchema(name, "{")
	s.wantCode(err, codes.InvalidArgument)
	rolled, err := s.schemas().RollbackSchema(s.ctx, &pb.RollbackSchemaRequest{Name: name, RevisionId: revisions[0]})
	s.check(err)
	if slices.Contains(revisions, rolled.RevisionId) || get(name, 0) != orderV1 {
		s.Errorf("the rollback gave %v", rolled)
	}

	for i, revision := range append(revisions, rolled.RevisionId) {
		_, err = s.schemas().DeleteSchemaRevision(s.ctx, &pb.DeleteSchemaRevisionRequest{Name: name + "@" + revision})
		s.wantCode(err, []codes.Code{codes.OK, codes.OK, codes.InvalidArgument}[i])
	}
	s.check(s.setSchema(&pb.SchemaSettings{Schema: name, Encoding: pb.Encoding_BINARY}))
	_, err = s.schemas().DeleteSchema(s.ctx, &pb.DeleteSchemaRequest{Name: name})
	s.check(err)
	topic, err := s.GetTopic(s.ctx, &pb.GetTopicRequest{Topic: s.topic})
	if err != nil || topic.SchemaSettings.GetSchema() != "_deleted-schema_" {
		s.Errorf("got %v, %v", topic, err)
	}
	s.wantCode(s.tryPublish(&pb.PubsubMessage{Data: []byte{2}}), codes.NotFound)
}

func badSchemaSettingsAreRefused(s *scene) {
	name, revisions := s.createSchema(orderV1, orderV2)
	for settings, want := range map[*pb.SchemaSettings]codes.Code{
		{Schema: name + "-missing", Encoding: pb.Encoding_JSON}: codes.NotFound,
		{Schema: name}: codes.InvalidArgument,
		{Schema: name, Encoding: pb.Encoding_JSON, FirstRevisionId: "00000000"}:                                 codes.NotFound,
		{Schema: name, Encoding: pb.Encoding_JSON, FirstRevisionId: revisions[1], LastRevisionId: revisions[0]}: codes.InvalidArgument,
	} {
		_, err := s.CreateTopic(s.ctx, &pb.Topic{Name: s.topic + "-2", SchemaSettings: settings})
		s.wantCode(err, want)
	}
}

// validate judges a record whose one field, a, has the given Avro type.
func (s *scene) validate(fieldType string, encoding pb.Encoding, payload string) string {
	definition := `{"type": "record", "name": "R", "namespace": "n", "fields": [{"name": "a", "type": ` + fieldType + `}]}`
	_, err := s.schemas().ValidateMessage(s.ctx, &pb.ValidateMessageRequest{
		Parent: project, Encoding: encoding, Message: []byte(payload),
		SchemaSpec: &pb.ValidateMessageRequest_Schema{Schema: &pb.Schema{Type: pb.Schema_AVRO, Definition: definition}},
	})
	return verdict(err)
}

type avroCase struct {
	fieldType         string
	accepted, refused []string
}

const enumType = `{"type": "enum", "name": "E", "symbols": ["X", "Y"], "default": "X"}`

func (s *scene) wantVerdicts(encoding pb.Encoding, format string, cases []avroCase) {
	for _, c := range cases {
		for want, values := range map[string][]string{"accepted": c.accepted, "refused": c.refused} {
			for _, value := range values {
				if got := s.validate(c.fieldType, encoding, fmt.Sprintf(format, value)); got != want {
					s.Errorf("%q as %s: %s", value, c.fieldType, got)
				}
			}
		}
	}
}

func avroJSONIsJudged(s *scene) {
	s.wantVerdicts(pb.Encoding_JSON, `{"a": %s}`, []avroCase{
		{`"int"`, []string{`-2147483648`, `1.0`, `1e2`, `1, "unknown": [{}]`}, []string{`"1"`, `2147483648`, `null`, `"s", "a": 1`, ``}},
		{`"long"`, []string{`9223372036854775807`}, []string{`9223372036854775808`}},
		{`"double"`, []string{`1`, `-1.5e300`}, []string{`"NaN"`, `"Infinity"`, `"1"`}},
		{`"boolean"`, []string{`true`}, []string{`1`, `"true"`}},
		{`"string"`, []string{`"é"`}, []string{`1`, `null`}},
		{`"bytes"`, []string{`"\u00ff"`}, []string{`[1]`}},
		{`{"type": "fixed", "name": "F", "size": 2}`, []string{`"a\u00ff"`}, []string{`"a"`, `"YWI="`}},
		{enumType, []string{`"Y"`}, []string{`"Z"`, `0`}},
		{`["null", "string"]`, []string{`null`, `{"null": null}`, `{"string": "s"}`}, []string{`"s"`, `{}`, `{"int": 1}`}},
		{`["int", "string"]`, []string{`{"int": 1}`}, []string{`null`, `{"int": "s"}`}},
		{`["null", ` + enumType + `]`, []string{`{"n.E": "X"}`}, []string{`{"E": "X"}`}},
		{`["null", {"type": "long", "logicalType": "timestamp-millis"}]`, []string{`{"long": 1}`}, []string{`{"long.timestamp-millis": 1}`, `{"long": "2020-01-01T00:00:00Z"}`}},
		{`["null", "R"]`, []string{`{"n.R": {"a": {"n.R": {"a": null}}}}`}, []string{`{"n.R": {}}`, `{"a": null}`}},
		{`{"type": "map", "values": {"type": "array", "items": "int"}}`, []string{`{}`, `{"k": [], "l": [1, 2]}`}, []string{`[]`, `{"k": null}`, `{"k": ["1"]}`}},
		{`{"type": "record", "name": "S", "fields": [{"name": "b", "type": "int", "default": 0}]}`, []string{`{"b": 1}`}, []string{`{}`}},
	})
}

func avroBinaryIsJudged(s *scene) {
	s.wantVerdicts(pb.Encoding_BINARY, "%s", []avroCase{
		{`"int"`, []string{"\x02"}, []string{"", "\xff\xff\xff\xff\xff\x01"}},
		{`"string"`, []string{"\x02a"}, []string{"\x04a", "\x01"}},
		{enumType, []string{"\x02"}, []string{"\x04"}},
		{`["null", "int"]`, []string{"\x00", "\x02\x02"}, []string{"\x04", "\x02"}},
		{`{"type": "string", "logicalType": "uuid"}`, []string{"\x02z"}, nil},
		{`{"type": "array", "items": "int"}`, []string{"\x02\x02\x00", "\x01\x02\x02\x00"}, []string{"\x02\x02", "\xfe\xff\x07\x02"}},
	})
}

func validating(fieldType string, encoding pb.Encoding, payload string) func(*scene) string {
	return func(s *scene) string { return s.validate(fieldType, encoding, payload) }
}

func protobufSchema(s *scene) string {
	_, err := s.schemas().ValidateSchema(s.ctx, &pb.ValidateSchemaRequest{
		Parent: project, Schema: &pb.Schema{Type: pb.Schema_PROTOCOL_BUFFER, Definition: `syntax = "proto3"; message M {}`},
	})
	return verdict(err)
}

func refusalCause(s *scene) string {
	name, _ := s.createSchema(orderV1)
	s.check(s.setSchema(&pb.SchemaSettings{Schema: name, Encoding: pb.Encoding_JSON}))
	refusal := status.Convert(s.tryPublish(&pb.PubsubMessage{Data: []byte(`{"cents": true}`)}))
	return choose(strings.Contains(fmt.Sprint(refusal.Message(), refusal.Details()), "cents"), "names the field", "gives no cause")
}

func revisionOrder(s *scene) string {
	name, revisions := s.createSchema(orderV1, orderV2)
	listed, err := s.schemas().ListSchemaRevisions(s.ctx, &pb.ListSchemaRevisionsRequest{Name: name})
	s.check(err)
	return choose(listed.Schemas[0].RevisionId == revisions[1], "newest first", "oldest first")
}
