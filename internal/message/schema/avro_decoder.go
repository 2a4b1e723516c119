package schema

import (
	"encoding/json"
	"fmt"
	"iter"
	"reflect"
	"slices"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"

	"github.com/beampubsub/beampubsub/connector"
)

// Decoder reads the messages of one revision into one Go type.
type Decoder struct {
	writer   *avroSchema
	codec    *avro.Schema
	options  []avro.Opt
	retagger *retagger // Nil if unions are decoded without tags.
	misfit   error     // Why no message of the revision can be read into the type.
}

// KnownDecoder returns what NewDecoder made for t, or nil.
func (s *Schema) KnownDecoder(t reflect.Type) *Decoder {
	known, _ := s.decoders.Load(t)
	d, _ := known.(*Decoder)
	return d
}

// NewDecoder returns the decoder of s for t.
//
// A field of t that s lacks takes the default in its tag, or else in the first
// of others, the schema's other revisions, that has the field. others is read
// only then, and is the only source of an error: a type that does not fit s is
// reported by Decode, for each message.
func (s *Schema) NewDecoder(t reflect.Type, others iter.Seq2[*Schema, error]) (*Decoder, error) {
	if s.avro == nil {
		return &Decoder{misfit: fmt.Errorf("its schema is %s, not %s", s.Kind(), Avro)}, nil
	}
	r := &readerDeriver{others: others}
	r.fieldsOf = r.readFields
	reader, err := r.schemaOf(s.avro.root, t)
	if r.fetchErr != nil {
		return nil, r.fetchErr
	}
	d := &Decoder{writer: s.avro, codec: s.avro.codec, options: []avro.Opt{avro.SkipUnknown()}, misfit: err}
	if reader != nil && err == nil {
		d.codec, err = avro.Resolve(s.avro.codec, reader)
		d.misfit = withoutPrefix(err)
	}
	if d.misfit == nil && (r.needsTags || r.mayMistake) {
		d.options = append(d.options, avro.TaggedUnions())
		d.retagger = &retagger{root: s.avro.root, keepsAll: r.needsTags, originals: map[string]string{}}
		if reader != nil {
			d.retagger.root = newAvroSchema(reader).root
			for p, name := range r.names {
				d.retagger.originals[name] = p.node.name
			}
		}
	}
	s.decoders.Store(t, d)
	return d, nil
}

// Decode reads data into target, which points to a zero value of the decoder's type.
func (d *Decoder) Decode(data []byte, e connector.Encoding, target any) error {
	if d.misfit != nil {
		return d.misfit
	}
	err := d.writer.decode(d.codec, data, e, target, d.options...)
	if err == nil && d.retagger != nil {
		d.retagger.typed(d.retagger.root, reflect.ValueOf(target))
	}
	return err
}

// readerDeriver derives the schema that a Go type reads by.
type readerDeriver struct {
	deriver
	others   iter.Seq2[*Schema, error]
	fetchErr error
}

func (r *readerDeriver) readFields(record *node, t reflect.Type, oneOfSeveral bool) (fields []avro.SchemaField, err error) {
	for _, f := range goFields(t) {
		derived, ok, err := r.readField(record, t, f, oneOfSeveral)
		if err != nil {
			return nil, err
		}
		if ok {
			fields = append(fields, derived)
		}
	}
	return fields, nil
}

// readField returns false for a field that is left at its zero value.
func (r *readerDeriver) readField(record *node, t reflect.Type, f goField, oneOfSeveral bool) (derived avro.SchemaField, ok bool, err error) {
	if written, ok := f.in(record); ok {
		derived, err = r.field(written, f.name, f.typ)
		return derived, true, err
	}
	if f.name == f.goName && f.lookalike(record) != "" {
		return derived, false, unmatched(f, t, record)
	}
	if f.hasDefault {
		r.differs = true
		return defaultOfTag(f)
	}
	if oneOfSeveral {
		return derived, false, nil
	}
	other, found := r.inOtherRevision(record.name, f)
	if found {
		f.aliases = slices.Concat(f.aliases, other.Aliases, []string{other.Name})
	}
	switch renamed, wasRenamed := f.in(record); {
	case wasRenamed:
		derived, err = r.field(renamed, f.name, f.typ)
		return derived, true, err
	case found && other.HasDefault:
		derived, err = r.field(other, f.name, f.typ)
		derived.Default, derived.HasDefault, r.differs = other.Default, true, true
		return derived, true, err
	case f.typ.Kind() == reflect.Pointer:
		return derived, false, nil
	}
	return derived, false, unmatched(f, t, record, fmt.Sprintf("`avro:\"%s,default=VALUE\"`", f.name))
}

func (r *readerDeriver) inOtherRevision(recordName string, f goField) (field, bool) {
	if r.fetchErr != nil {
		return field{}, false
	}
	for other, err := range r.others {
		if err != nil {
			r.fetchErr = fmt.Errorf("a revision lacks the field %s, so its default is needed, from a tag `avro:\"%[1]s,default=VALUE\"` or another revision: %w", f.name, err)
			break
		}
		if other.avro == nil || other.avro.named[recordName] == nil {
			continue
		}
		if found, ok := f.in(other.avro.named[recordName]); ok {
			return found, true
		}
	}
	return field{}, false
}

// defaultOfTag returns the field that gives f the default in its tag, or false
// if that is the zero value.
func defaultOfTag(f goField) (avro.SchemaField, bool, error) {
	zero := reflect.Zero(behindPointers(f.typ))
	kind, value := atype.String, any(f.defaultText)
	switch {
	case f.defaultText == "", f.defaultText == "null" && f.typ.Kind() != reflect.String:
		return avro.SchemaField{}, false, nil
	case reflect.PointerTo(zero.Type()).Implements(textMarshalerType):
	case zero.Kind() == reflect.Bool:
		kind = atype.Boolean
	case zero.CanInt(), zero.CanUint():
		kind = atype.Long
	case zero.CanFloat():
		kind = atype.Double
	}
	if kind != atype.String {
		if value = json.RawMessage(f.defaultText); !json.Valid([]byte(f.defaultText)) {
			return avro.SchemaField{}, false, inField(f.name, fmt.Errorf("the default in its tag, %q, is no %s", f.defaultText, kind))
		}
	}
	return avro.SchemaField{Name: f.name, Type: avro.SchemaNode{Type: kind}, Default: value, HasDefault: true}, true, nil
}
