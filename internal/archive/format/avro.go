package format

import (
	"fmt"
	"io"
	"maps"
	"sync"

	"github.com/twmb/avro"

	"github.com/beampubsub/beampubsub/connector"
)

const (
	// Google's layout keeps the ordering key among the attributes. A real
	// attribute of that name moves to a key that no publisher can use.
	keyAttribute       = "ordering_key"
	displacedAttribute = "goog_attribute_ordering_key"

	// maxBlockBytes bounds what reading holds at once. The blocks of a Cloud
	// Storage subscription or a failure can be larger than any message.
	maxBlockBytes = 128 << 20
)

const avroSchemaText = `{"type":"record","name":"PubsubMessageWithMetadata","namespace":"com.google.pubsub","fields":[` +
	`{"name":"subscription_name","type":"string"},` +
	`{"name":"message_id","type":"string"},` +
	`{"name":"publish_time","type":{"type":"long","logicalType":"timestamp-micros"}},` +
	`{"name":"attributes","type":{"type":"map","values":"string"}},` +
	`{"name":"data","type":"bytes"}]}`

var avroSchema = sync.OnceValue(func() *avro.Schema { return avro.MustParse(avroSchemaText) })

// subscriptionRecord is the Avro record that we and Cloud Storage subscriptions
// write. A subscription's may have only the data.
type subscriptionRecord struct {
	Subscription string            `avro:"subscription_name"`
	ID           string            `avro:"message_id"`
	PublishTime  int64             `avro:"publish_time"`
	Attributes   map[string]string `avro:"attributes"`
	Data         []byte            `avro:"data"`
}

type avroEncoder struct {
	*blockWriter
	// The rest is reused from one message to the next.
	record     subscriptionRecord
	attributes map[string]string
	encoded    []byte
}

func newAvroEncoder(w io.Writer) (Encoder, error) {
	blocks, err := newBlockWriter(w)
	return &avroEncoder{blockWriter: blocks, attributes: map[string]string{}}, err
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
	return len(e.encoded), e.add(e.encoded)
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

// message undoes what an avroEncoder did to the attributes.
func (r *subscriptionRecord) message() connector.Message {
	m := connector.Message{Data: r.Data, Attributes: r.Attributes, ID: r.ID, Subscription: r.Subscription}
	m.OrderingKey = m.Attributes[keyAttribute]
	delete(m.Attributes, keyAttribute)
	if displaced, ok := m.Attributes[displacedAttribute]; ok {
		m.Attributes[keyAttribute] = displaced
		delete(m.Attributes, displacedAttribute)
	}
	return m
}
