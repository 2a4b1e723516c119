package connector

// Schema is a topic's schema, given to a decoder or a sink that may not fetch
// it: neither the subscriber's role nor the publisher's allows that.
type Schema struct {
	// Definition is the schema's text, Avro's JSON or a .proto file, as
	// `gcloud pubsub schemas describe --format='value(definition)'` prints it.
	Definition string `json:"definition,omitempty"`

	// Encoding is the topic's. The default is [BinaryEncoding]. A decoder uses
	// it only for a message that does not name its own.
	Encoding Encoding `json:"encoding,omitempty"`

	// Revision is the ID of the revision that Definition is. A decoder uses a
	// schema that has one only for the messages of that revision.
	Revision string `json:"revision,omitempty"`
}

// Encoding is how a topic with a schema holds a value in a message's data.
type Encoding string

// The encodings, spelt as in the attribute googclient_schemaencoding.
const (
	BinaryEncoding Encoding = "BINARY"
	JSONEncoding   Encoding = "JSON"
)
