package format

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"

	"github.com/beampubsub/beampubsub/connector"
)

const (
	versionKey = "beampubsub.archive"
	version    = "1"

	// Google's layout keeps the ordering key among the attributes. A real
	// attribute of that name moves to a key that no publisher can use.
	keyAttribute       = "ordering_key"
	displacedAttribute = "goog_attribute_ordering_key"

	// maxBlockBytes bounds what reading holds at once. The blocks of a Cloud
	// Storage subscription or a failure can be larger than any message.
	maxBlockBytes = 128 << 20
)

var avroSchema = sync.OnceValue(func() *avro.Schema {
	return avro.MustParse(`{"type":"record","name":"PubsubMessageWithMetadata","namespace":"com.google.pubsub","fields":[` +
		`{"name":"subscription_name","type":"string"},` +
		`{"name":"message_id","type":"string"},` +
		`{"name":"publish_time","type":{"type":"long","logicalType":"timestamp-micros"}},` +
		`{"name":"attributes","type":{"type":"map","values":"string"}},` +
		`{"name":"data","type":"bytes"}]}`)
})

// subscriptionRecord is what we and Cloud Storage subscriptions write. Theirs
// may have the data alone.
type subscriptionRecord struct {
	Subscription string            `avro:"subscription_name"`
	ID           string            `avro:"message_id"`
	PublishTime  int64             `avro:"publish_time"`
	Attributes   map[string]string `avro:"attributes"`
	Data         []byte            `avro:"data"`
}

type avroEncoder struct {
	*ocf.Writer
	// The rest is reused from one message to the next.
	record     subscriptionRecord
	attributes map[string]string
	encoded    []byte
}

func newAvroEncoder(w io.Writer) (Encoder, error) {
	container, err := ocf.NewWriter(w, avroSchema(), ocf.WithBlockBytes(bufferBytes), ocf.WithMetadata(map[string][]byte{versionKey: []byte(version)}))
	return &avroEncoder{Writer: container, attributes: map[string]string{}}, err
}

func (e *avroEncoder) Append(m *connector.Message) (n int, err error) {
	m = storable(m)
	e.record = subscriptionRecord{m.Subscription, m.ID, timeOf(m).UnixMicro(), e.attributesOf(m), m.Data}
	if e.encoded, err = avroSchema().AppendEncode(e.encoded[:0], &e.record); err != nil {
		return 0, unfit(m, err.Error())
	}
	if most := maxBlockBytes - bufferBytes; len(e.encoded) > most {
		return 0, unfit(m, fmt.Sprintf("its %d bytes are over the limit of %d: split it", len(e.encoded), most))
	}
	return e.Write(e.encoded)
}

func (e *avroEncoder) attributesOf(m *connector.Message) map[string]string {
	displaced, clashes := m.Attributes[keyAttribute]
	if !clashes && m.OrderingKey == "" {
		return m.Attributes
	}
	clear(e.attributes)
	maps.Copy(e.attributes, m.Attributes)
	if clashes {
		e.attributes[displacedAttribute] = displaced
		delete(e.attributes, keyAttribute)
	}
	if m.OrderingKey != "" {
		e.attributes[keyAttribute] = m.OrderingKey
	}
	return e.attributes
}

// anyRecord has the fields of every layout that can be read.
type anyRecord struct {
	subscriptionRecord
	// These, with the attributes, are those of Dataflow's template.
	Message   []byte `avro:"message"`
	Timestamp int64  `avro:"timestamp"`
}

// avroDecoder reads a container file.
type avroDecoder struct {
	*ocf.Reader
	fromTemplate bool
	// toTime is nil if the records have no time.
	toTime func(int64) time.Time
}

func newAvroDecoder(r io.Reader) (*avroDecoder, error) {
	container, err := ocf.NewReader(r, ocf.WithMaxBlockBytes(maxBlockBytes), ocf.WithMaxDecompressedBlockBytes(maxBlockBytes))
	if err != nil {
		return nil, explainAvro(err)
	}
	d := &avroDecoder{Reader: container}
	if err := d.learnLayout(); err != nil {
		container.Close()
		return nil, err
	}
	return d, nil
}

// learnLayout refuses a field that it does not know, whose values a replay would lose.
func (d *avroDecoder) learnLayout() error {
	if stored, ok := d.Metadata()[versionKey]; ok && string(stored) != version {
		return fmt.Errorf("it is an archive of version %.20q, and this program reads version %s: upgrade it", stored, version)
	}
	const wanted = "want the layout of a Cloud Storage subscription that does not use the topic's schema, or of Dataflow's template"
	payloads := 0
	for _, field := range d.Schema().Root().Fields {
		switch kind := withoutNull(field.Type); {
		case field.Name == "data" && kind.Type == "bytes":
			payloads++
		case field.Name == "message" && kind.Type == "bytes":
			payloads++
			d.fromTemplate = true
		case field.Name == "publish_time" && kind.Type == "long":
			d.toTime = timeUnit(kind, time.UnixMicro)
		case field.Name == "timestamp" && kind.Type == "long":
			d.toTime = timeUnit(kind, time.UnixMilli)
		case field.Name == "attributes" && kind.Type == "map":
		case (field.Name == "subscription_name" || field.Name == "message_id") && kind.Type == "string":
		default:
			return fmt.Errorf("its Avro records have the field %.60q of type %.60q: %s", field.Name, kind.Type, wanted)
		}
	}
	if payloads != 1 {
		return errors.New(`its Avro records do not have one field "data" or "message": ` + wanted)
	}
	return nil
}

// withoutNull sees through the optional fields of a file that another tool has rewritten.
func withoutNull(kind avro.SchemaNode) avro.SchemaNode {
	if len(kind.Branches) == 2 {
		for i, branch := range kind.Branches {
			if branch.Type == "null" {
				return kind.Branches[1-i]
			}
		}
	}
	return kind
}

func timeUnit(kind avro.SchemaNode, unstated func(int64) time.Time) func(int64) time.Time {
	switch kind.LogicalType {
	case "timestamp-millis", "local-timestamp-millis":
		return time.UnixMilli
	case "timestamp-micros", "local-timestamp-micros":
		return time.UnixMicro
	case "timestamp-nanos", "local-timestamp-nanos":
		return func(nanos int64) time.Time { return time.Unix(0, nanos) }
	}
	return unstated
}

func (d *avroDecoder) read() (connector.Message, error) {
	var r anyRecord
	if err := d.Decode(&r); err != nil {
		return connector.Message{}, explainAvro(err)
	}
	m := connector.Message{Data: r.Data, Attributes: r.Attributes, ID: r.ID, Subscription: r.Subscription}
	if at := cmp.Or(r.PublishTime, r.Timestamp); at != 0 {
		m.PublishTime = d.toTime(at).UTC()
	}
	if d.fromTemplate {
		m.Data = r.Message
		return m, nil
	}
	m.OrderingKey = m.Attributes[keyAttribute]
	delete(m.Attributes, keyAttribute)
	if displaced, ok := m.Attributes[displacedAttribute]; ok {
		m.Attributes[keyAttribute] = displaced
		delete(m.Attributes, displacedAttribute)
	}
	return m, nil
}

func explainAvro(err error) error {
	switch {
	case err == io.EOF: //nolint:errorlint // Only a bare one is the end of the file.
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the Avro file is damaged or cut short (%.200q)", err.Error())
	}
	return fmt.Errorf("the Avro file is damaged (%.200q)", err.Error())
}
