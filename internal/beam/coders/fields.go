package coders

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/coder"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
)

// The field coder carries the structs that Beam's row coder cannot. It writes
// each exported field by the coder that is registered for its type, or else
// by the loose coder.

const fieldsFormat = 1

func init() {
	// Registering the coder for an interface also keeps Beam from making a schema
	// of the value, which it cannot do for every type.
	beam.RegisterCoder(reflect.TypeFor[decoded](), encodeFields, decodeFields)
	register.Function1x2(encodeLoose)
	register.Function2x2(decodeLoose)
}

func encodeFields(element beam.T) ([]byte, error) {
	v := addressable(element)
	return codecOf(v.Type()).encode([]byte{fieldsFormat}, v)
}

// addressable returns a copy of value that has an address, and so has the
// methods of its pointer type too.
func addressable(value any) reflect.Value {
	v := reflect.New(reflect.TypeOf(value)).Elem()
	v.Set(reflect.ValueOf(value))
	return v
}

func decodeFields(t reflect.Type, b []byte) (beam.T, error) {
	r := reader{rest: b}
	if format := r.uvarint(); format != fieldsFormat && r.err == nil {
		return nil, fmt.Errorf("a %v is encoded in format %d: upgrade beampubsub to read it", t, format)
	}
	v := reflect.New(t).Elem()
	err := codecOf(t).decode(&r, v)
	return v.Interface(), errors.Join(r.err, err)
}

// A codec appends and reads the values of one type.
type codec struct {
	encode func([]byte, reflect.Value) ([]byte, error)
	decode func(*reader, reflect.Value) error
}

var codecs sync.Map // by reflect.Type

func codecOf(t reflect.Type) codec { return memo(&codecs, t, newCodec) }

// memo returns what known has for t, which is made the first time.
func memo[T any](known *sync.Map, t reflect.Type, build func(reflect.Type) T) T {
	value, ok := known.Load(t)
	if !ok {
		value, _ = known.LoadOrStore(t, build(t))
	}
	return value.(T)
}

// A way is how the field coder writes a type.
type way int

const (
	byItsCoder way = iota
	asString
	byFields
	byPointee
	loosely
)

func wayOf(t reflect.Type) way {
	switch {
	case hasCoder(t):
		return byItsCoder
	case t.Kind() == reflect.String:
		return asString
	case t.Kind() == reflect.Struct && (!hasPrivateState(t) || !decodesItself(t)):
		return byFields
	case t.Kind() == reflect.Pointer:
		return byPointee
	default:
		return loosely
	}
}

func newCodec(t reflect.Type) codec {
	switch wayOf(t) {
	case byItsCoder:
		if t.Kind() == reflect.Pointer {
			return orNil(registeredCodec(t))
		}
		return registeredCodec(t)
	case asString:
		return stringCodec
	case byFields:
		return structCodec(t)
	case byPointee:
		return orNil(pointerCodec(t))
	default:
		return looseCodec()
	}
}

// hasCoder reports whether t has a registered coder other than the field coder.
func hasCoder(t reflect.Type) bool {
	return coder.LookupCustomCoder(t) != nil && !t.Implements(reflect.TypeFor[decoded]())
}

func registeredCodec(t reflect.Type) codec {
	// Beam's encoders and decoders are not safe for concurrent use.
	encoders := sync.Pool{New: func() any { return beam.NewElementEncoder(t) }}
	decoders := sync.Pool{New: func() any { return beam.NewElementDecoder(t) }}
	return codec{
		func(b []byte, v reflect.Value) ([]byte, error) {
			encoder := encoders.Get().(beam.ElementEncoder)
			defer encoders.Put(encoder)
			var out bytes.Buffer
			err := encoder.Encode(v.Interface(), &out)
			return appendField(b, out.Bytes()), err
		},
		func(r *reader, v reflect.Value) error {
			decoder := decoders.Get().(beam.ElementDecoder)
			defer decoders.Put(decoder)
			value, err := decoder.Decode(bytes.NewReader(r.field()))
			if err == nil {
				v.Set(reflect.ValueOf(value))
			}
			return err
		},
	}
}

// stringCodec keeps the bytes that are not UTF-8, which JSON would replace.
var stringCodec = codec{
	func(b []byte, v reflect.Value) ([]byte, error) { return appendField(b, v.String()), nil },
	func(r *reader, v reflect.Value) error { v.SetString(string(r.field())); return nil },
}

// structCodec and pointerCodec look up inner codecs as they go, since a type may hold itself.
func structCodec(t reflect.Type) codec {
	fields := carriedFields(t)
	return codec{
		func(b []byte, v reflect.Value) (_ []byte, err error) {
			b = binary.AppendUvarint(b, uint64(len(fields)))
			for _, f := range fields {
				if b, err = codecOf(f.Type).encode(b, v.FieldByIndex(f.Index)); err != nil {
					return nil, fmt.Errorf("%v.%s: %w", t, f.Name, err)
				}
			}
			return b, nil
		},
		func(r *reader, v reflect.Value) error {
			if n := r.uvarint(); n != uint64(len(fields)) {
				return fmt.Errorf("%v has %d fields, and was encoded with %d", t, len(fields), n)
			}
			for _, f := range fields {
				if err := codecOf(f.Type).decode(r, v.FieldByIndex(f.Index)); err != nil {
					return fmt.Errorf("%v.%s: %w", t, f.Name, err)
				}
			}
			return nil
		},
	}
}

func pointerCodec(t reflect.Type) codec {
	return codec{
		func(b []byte, v reflect.Value) ([]byte, error) { return codecOf(t.Elem()).encode(b, v.Elem()) },
		func(r *reader, v reflect.Value) error {
			v.Set(reflect.New(t.Elem()))
			return codecOf(t.Elem()).decode(r, v.Elem())
		},
	}
}

func orNil(c codec) codec {
	return codec{
		func(b []byte, v reflect.Value) ([]byte, error) {
			if v.IsNil() {
				return append(b, 0), nil
			}
			return c.encode(append(b, 1), v)
		},
		func(r *reader, v reflect.Value) error {
			if r.uvarint() == 0 {
				return nil
			}
			return c.decode(r, v)
		},
	}
}
