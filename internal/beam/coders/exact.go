package coders

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

// The exact form of a value keeps what JSON would not: the type in an interface,
// every bit of a number, bytes that are not UTF-8, and nil apart from empty.
// Fields go by name, so that a type may change in the ways that its JSON allows.

// maxNesting ends the walk of a value that holds itself.
const maxNesting = 10_000

var timeType = reflect.TypeFor[time.Time]()

func appendExact(b []byte, v reflect.Value, depth int) ([]byte, error) {
	t := v.Type()
	if whole := wholeCodecOf(t); whole != nil {
		return whole.encode(b, addressable(v.Interface()))
	}
	if depth++; depth > maxNesting {
		return nil, fmt.Errorf("a %v holds itself, or nests more than %d deep", t, maxNesting)
	}
	switch kind := t.Kind(); {
	case isNil(v):
		return append(b, 0), nil
	case kind == reflect.Bool:
		if v.Bool() {
			return append(b, 1), nil
		}
		return append(b, 0), nil
	case v.CanInt():
		return binary.AppendVarint(b, v.Int()), nil
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint()), nil
	case v.CanFloat():
		return binary.AppendUvarint(b, math.Float64bits(v.Float())), nil
	case kind == reflect.String:
		return appendField(b, v.String()), nil
	case kind == reflect.Pointer:
		return appendExact(append(b, 1), v.Elem(), depth)
	case kind == reflect.Interface:
		return appendHeld(b, v.Elem(), depth)
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return appendField(append(b, 1), v.Bytes()), nil
	case kind == reflect.Slice:
		return appendItems(append(b, 1), v, depth)
	case kind == reflect.Array:
		return appendItems(b, v, depth)
	case kind == reflect.Map:
		return appendEntries(append(b, 1), v, depth)
	case kind == reflect.Struct:
		return appendFields(b, v, depth)
	}
	return nil, fmt.Errorf("a %v cannot be encoded", t)
}

func appendItems(b []byte, v reflect.Value, depth int) (_ []byte, err error) {
	b = binary.AppendUvarint(b, uint64(v.Len()))
	for i := 0; i < v.Len() && err == nil; i++ {
		b, err = appendExact(b, v.Index(i), depth)
	}
	return b, err
}

// appendEntries appends a map's entries in sorted order, so that equal maps are
// equal as keys.
func appendEntries(b []byte, v reflect.Value, depth int) (_ []byte, err error) {
	type entry struct {
		key   []byte
		value reflect.Value
	}
	entries := make([]entry, 0, v.Len())
	for key, value := range v.Seq2() {
		encoded, err := appendExact(nil, key, depth)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry{encoded, value})
	}
	slices.SortFunc(entries, func(x, y entry) int { return slices.Compare(x.key, y.key) })
	b = binary.AppendUvarint(b, uint64(len(entries)))
	for i := 0; i < len(entries) && err == nil; i++ {
		b, err = appendExact(append(b, entries[i].key...), entries[i].value, depth)
	}
	return b, err
}

func appendFields(b []byte, v reflect.Value, depth int) (_ []byte, err error) {
	fields := exactFieldsOf(v.Type())
	b = binary.AppendUvarint(b, uint64(len(fields)))
	for i := 0; i < len(fields) && err == nil; i++ {
		b, err = appendExact(appendField(b, fields[i].name), v.FieldByIndex(fields[i].index), depth)
	}
	return b, err
}

type exactField struct {
	name       string
	index      []int
	omitsEmpty bool // In JSON.
}

var exactFields, wholeCodecs sync.Map // by reflect.Type

func exactFieldsOf(t reflect.Type) []exactField {
	return memo(&exactFields, t, func(t reflect.Type) (fields []exactField) {
		for _, f := range carriedFields(t) {
			fields = append(fields, exactField{pathTo(t, f.Index), f.Index, strings.Contains(f.Tag.Get("json"), ",omit")})
		}
		return fields
	})
}

// wholeCodecOf returns the codec of a type that cannot be taken apart, and nil
// for any other.
func wholeCodecOf(t reflect.Type) *codec {
	return memo(&wholeCodecs, t, func(t reflect.Type) *codec {
		switch way := wayOf(t); {
		case way == byItsCoder:
			return new(newCodec(t))
		case t == timeType:
			return &timeCodec
		case way == loosely && t.Kind() == reflect.Struct:
			return &jsonCodec
		}
		return nil
	})
}

// timeCodec has no limit on the year, unlike a time's JSON.
var timeCodec = codec{
	func(b []byte, v reflect.Value) ([]byte, error) {
		encoded, err := v.Interface().(time.Time).MarshalBinary()
		return appendField(b, encoded), err
	},
	func(r *reader, v reflect.Value) error {
		return v.Addr().Interface().(*time.Time).UnmarshalBinary(r.field())
	},
}

var jsonCodec = codec{
	func(b []byte, v reflect.Value) ([]byte, error) {
		text, err := json.Marshal(v.Addr().Interface())
		return appendField(b, text), err
	},
	func(r *reader, v reflect.Value) error { return json.Unmarshal(r.field(), v.Addr().Interface()) },
}
