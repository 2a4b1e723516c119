package schema

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/avro"

	"github.com/beampubsub/beampubsub/connector"
)

func (a *avroSchema) encoderOf(t reflect.Type) (encodeFunc, error) {
	d := &deriver{dropsBranches: true}
	d.fieldsOf = d.writeFields
	own, err := d.schemaOf(a.root, t)
	encode := a.encode
	if own != nil && err == nil {
		encode, err = a.withDefaults(own)
	}
	if err != nil || !d.hasGoMaps && !d.mayOverflow {
		return encode, err
	}
	root := a.root
	if own != nil {
		root = newAvroSchema(own).root
	}
	return func(value any, e connector.Encoding) ([]byte, error) {
		data, err := encode(value, e)
		if err == nil && (d.hasGoMaps || mayHoldInfinity(data)) {
			err = checkGoValue(root, reflect.ValueOf(value))
		}
		return data, err
	}, nil
}

// mayHoldInfinity looks for the bytes of a float that is infinite, which JSON never has.
func mayHoldInfinity(data []byte) bool {
	return bytes.Contains(data, []byte("\x00\x00\x80\x7f")) || bytes.Contains(data, []byte("\x00\x00\x80\xff"))
}

// withDefaults returns an encoder for a struct that lacks some of a's fields,
// which the library refuses. The value is written by own, the struct's schema,
// and read by a, which adds the defaults.
func (a *avroSchema) withDefaults(own *avro.Schema) (encodeFunc, error) {
	filling, err := avro.Resolve(own, a.codec)
	return func(value any, e connector.Encoding) ([]byte, error) {
		var whole any
		data, err := own.Encode(value)
		if err == nil {
			_, err = filling.Decode(data, &whole, avro.TaggedUnions())
		}
		if err != nil {
			return nil, withoutPrefix(err)
		}
		return a.encode(whole, e)
	}, withoutPrefix(err)
}

// writeFields derives the fields that a Go type writes.
func (d *deriver) writeFields(record *node, t reflect.Type, _ bool) (fields []avro.SchemaField, err error) {
	var written []string
	for _, f := range goFields(t) {
		// The topic's schema reads the value, so only its own aliases count.
		f.aliases = nil
		target, ok := f.in(record)
		if !ok {
			return nil, unmatched(f, t, record)
		}
		derived, err := d.field(target, f.name, f.typ)
		if err != nil {
			return nil, err
		}
		if f.omitsZero {
			derived.Default, derived.HasDefault = target.Default, target.HasDefault
		}
		fields, written = append(fields, derived), append(written, target.Name)
	}
	for _, f := range record.fields {
		if slices.Contains(written, f.Name) {
			continue
		}
		if !f.HasDefault {
			return nil, inField(f.Name, fmt.Errorf("it has no default, and %v has no field tagged `avro:%q`", t, f.Name))
		}
		d.differs = true
	}
	return fields, nil
}
