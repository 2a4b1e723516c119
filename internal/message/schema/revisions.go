package schema

import (
	"bytes"
	"errors"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/bom"
)

// A topic stamps a message with the newest revision that its data fits, which
// need not be the one that wrote it.

// Extends reports whether s differs from older only by ordinary changes, such
// as a new field with a default, or a rename with an alias. A message that is
// stamped with s can then be read by s, even if older wrote it.
func (s *Schema) Extends(older *Schema) bool {
	switch {
	case s.Kind() != older.Kind():
		return false
	case s.avro != nil:
		return s.avro.root.extends(older.avro.root, map[[2]*node]bool{})
	}
	return protoExtends(s.proto, older.proto, protoPairs{})
}

// Writer returns the index of the first of revisions that data fits, with no
// field too many or too few, or 0 if there is none. rivals are the later ones
// that data also fits, with another meaning.
func Writer(revisions []*Schema, data []byte, e connector.Encoding) (writer int, rivals []int) {
	p := newPayload(data, e)
	var first reading
	for i, s := range revisions {
		switch r, fits := s.readWhole(p); {
		case !fits:
		case first.by == nil:
			first, writer = r, i
		case !first.means(r):
			rivals = append(rivals, i)
		}
	}
	return writer, rivals
}

// Convert returns data as another revision writes it, unless that would lose something.
func (s *Schema) Convert(data []byte, e connector.Encoding, to *Schema) ([]byte, error) {
	r, fits := s.readWhole(newPayload(data, e))
	if !fits || s.avro == nil || to.avro == nil {
		return nil, errors.New("only whole Avro values are converted")
	}
	converted, err := convert(r.value, s.avro.root, to.avro.root)
	if err != nil {
		return nil, err
	}
	return to.avro.inEncoding(converted, e)
}

// payload is a message's data, which is parsed once however many revisions read it.
type payload struct {
	data     []byte
	encoding connector.Encoding
	parsed   func() (jsonValue, error)
}

func newPayload(data []byte, e connector.Encoding) payload {
	p := payload{data: data, encoding: e}
	if e == connector.JSONEncoding {
		p.parsed = sync.OnceValues(func() (jsonValue, error) { return parseJSON(bom.Trim(data)) })
	}
	return p
}

// reading is a payload as one revision takes it.
type reading struct {
	by *Schema
	// value is binary Avro, or the JSON of the protobuf fields that are set.
	value []byte
}

func (s *Schema) readWhole(p payload) (r reading, fits bool) {
	r.by = s
	switch {
	case s.avro == nil:
		m, err := s.unmarshalProto(p.data, p.encoding)
		if err != nil || checkKnownFields(m) != nil {
			return r, false
		}
		r.value, err = protojson.MarshalOptions{UseProtoNames: true, Resolver: s.protoTypes}.Marshal(m)
		return r, err == nil
	case p.encoding == connector.JSONEncoding:
		v, err := p.parsed()
		reader := newJSONReader(avroJSON, p.data)
		if err == nil {
			r.value, err = reader.value(nil, s.avro.root, &v, 0)
		}
		return r, err == nil && reader.lost == nil && !reader.filled
	}
	r.value = p.data
	return r, checkBinary(s.avro.root, p.data) == nil
}

func (r reading) means(other reading) bool {
	if r.by.avro == nil || other.by.avro == nil {
		return bytes.Equal(r.value, other.value)
	}
	own, ownErr := convert(r.value, r.by.avro.root, r.by.avro.root)
	converted, err := convert(other.value, other.by.avro.root, r.by.avro.root)
	return ownErr == nil && err == nil && bytes.Equal(own, converted)
}
