package broker

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	deletedSchema = "_deleted-schema_"

	schemaNameAttribute     = "googclient_schemaname"
	schemaRevisionAttribute = "googclient_schemarevisionid"
	schemaEncodingAttribute = "googclient_schemaencoding"
)

// topicSchema is what a topic asks of its messages. It is replaced, never changed.
type topicSchema struct {
	schema      *schema
	encoding    pb.Encoding
	first, last int // The numbers of the oldest and the newest revision allowed.
}

// resolveSchema checks a topic's settings. It returns nil if there are none.
func (b *Broker) resolveSchema(settings *pb.SchemaSettings) (*topicSchema, error) {
	if settings == nil {
		return nil, nil
	}
	s, err := find("schemas", b.schemas, settings.Schema)
	if err != nil {
		return nil, err
	}
	number := func(id string, unset int) (int, error) {
		if id == "" {
			return unset, nil
		}
		_, r, err := b.findRevision(settings.Schema + "@" + id)
		if err != nil {
			return 0, err
		}
		return r.number, nil
	}
	first, firstErr := number(settings.FirstRevisionId, 0)
	last, lastErr := number(settings.LastRevisionId, math.MaxInt)
	if err := cmp.Or(checkEncoding(settings.Encoding), firstErr, lastErr); err != nil {
		return nil, err
	}
	if first > last {
		return nil, invalid("first_revision_id is newer than last_revision_id")
	}
	return &topicSchema{schema: s, encoding: settings.Encoding, first: first, last: last}, nil
}

func checkEncoding(encoding pb.Encoding) error {
	if encoding != pb.Encoding_JSON && encoding != pb.Encoding_BINARY {
		return invalid("the encoding is %v; it must be JSON or BINARY", encoding)
	}
	return nil
}

// applySchema checks bodies against t's schema, if it has one, and stamps each
// with the newest revision that it fits. It is called with the broker's lock,
// and releases it meanwhile.
func (b *Broker) applySchema(t *topic, bodies []body) error {
	rule := t.schema
	if rule == nil {
		return nil
	}
	var allowed []*revision
	for _, r := range rule.schema.revisions {
		if rule.first <= r.number && r.number <= rule.last {
			allowed = append(allowed, r)
		}
	}
	if len(allowed) == 0 {
		return status.Error(codes.NotFound, "the topic's schema, or every revision of it that the topic allows, was deleted")
	}
	b.mu.Unlock()
	defer b.mu.Lock()
	for i := range bodies {
		r, err := newestFit(allowed, rule.encoding, payloadOf(bodies[i].wire))
		if err != nil {
			return err
		}
		bodies[i].wire = stampSchema(bodies[i].wire, r.config, rule.encoding)
	}
	return nil
}

// newestFit refuses as the service does, with the cause in an ErrorInfo alone.
func newestFit(revisions []*revision, encoding pb.Encoding, payload []byte) (*revision, error) {
	var cause error
	for _, r := range revisions {
		err := r.Check(encoding, payload)
		if err == nil {
			return r, nil
		}
		cause = cmp.Or(cause, err)
	}
	newest, language := revisions[0].config, "AVRO"
	if newest.Type == pb.Schema_PROTOCOL_BUFFER {
		language = "PROTO"
	}
	refusal, err := status.New(codes.InvalidArgument, "Invalid data in message: Message failed schema validation.").WithDetails(&errdetails.ErrorInfo{
		Reason: fmt.Sprintf("INVALID_%v_%s_MESSAGE", encoding, language),
		Domain: "pubsub.googleapis.com",
		Metadata: map[string]string{
			"message":      strings.ToValidUTF8(fmt.Sprintf("%.500s", cause), "\uFFFD"),
			"revisionInfo": fmt.Sprintf("The message fits no revision of %s that the topic allows; the newest is %s.", newest.Name, newest.RevisionId),
		},
	})
	if err != nil {
		return nil, err
	}
	return nil, refusal.Err()
}

// withSchemaCause brings the cause of a schema's refusal into the error's text.
func withSchemaCause(err error) error {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Metadata["message"] != "" {
			return fmt.Errorf("%w (%s)", err, info.Metadata["message"])
		}
	}
	return err
}

func payloadOf(wire []byte) (payload []byte) {
	eachField(wire, func(number protowire.Number, field []byte) {
		if number == messageData {
			payload = field
		}
	})
	return payload
}

// stampSchema sets the three attributes, over any that the publisher sent.
func stampSchema(wire []byte, config *pb.Schema, encoding pb.Encoding) []byte {
	const roomForStamps = 128
	stamped := make([]byte, 0, len(wire)+len(config.Name)+roomForStamps)
	eachField(wire, func(number protowire.Number, field []byte) {
		if number == messageAttributes {
			switch key, _, _ := splitAttribute(field); string(key) {
			case schemaNameAttribute, schemaRevisionAttribute, schemaEncodingAttribute:
				return
			}
		}
		stamped = appendField(stamped, number, field)
	})
	stamped = appendAttribute(stamped, schemaNameAttribute, config.Name)
	stamped = appendAttribute(stamped, schemaRevisionAttribute, config.RevisionId)
	return appendAttribute(stamped, schemaEncodingAttribute, encoding.String())
}
