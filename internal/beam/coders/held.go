package coders

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime"
	"github.com/twmb/avro"
)

// The type of a value in an interface is written as one of these codes,
// followed by its details, such as the type of a slice's items. Checkpoints
// hold the codes, so none may change.
const (
	sliceCode = iota
	arrayCode
	mapCode
	pointerCode
	registeredCode
	firstKnownCode
)

// knownTypes has the basic types, and all that the decoders put in an
// interface. Add only at its end, since a type's position is its code.
var knownTypes = []reflect.Type{
	anyType, reflect.TypeFor[bool](), reflect.TypeFor[string](), reflect.TypeFor[byte](),
	reflect.TypeFor[int](), reflect.TypeFor[int32](), reflect.TypeFor[int64](), reflect.TypeFor[float32](), reflect.TypeFor[float64](),
	timeType, reflect.TypeFor[time.Duration](), reflect.TypeFor[big.Rat](), reflect.TypeFor[big.Int](), reflect.TypeFor[avro.Duration](),
	reflect.TypeFor[int8](), reflect.TypeFor[int16](), reflect.TypeFor[uint](), reflect.TypeFor[uint16](), reflect.TypeFor[uint32](), reflect.TypeFor[uint64](),
	reflect.TypeFor[json.Number](), reflect.TypeFor[json.RawMessage](),
}

// appendHeld appends what an interface holds. A type that a worker could not find
// by its name is replaced by its JSON, with every digit of its numbers.
func appendHeld(b []byte, v reflect.Value, depth int) ([]byte, error) {
	if code := codeOf(v.Type()); code != nil {
		return appendExact(append(append(b, 1), code...), v, depth)
	}
	text, err := MarshalJSON(v.Interface())
	if err != nil {
		return nil, fmt.Errorf("an interface holds a %v, which is not registered with beam.RegisterType, and has no JSON: %w", v.Type(), err)
	}
	var generic any
	decoder := json.NewDecoder(bytes.NewReader(text))
	if decoder.UseNumber(); decoder.Decode(&generic) != nil {
		return nil, fmt.Errorf("the JSON of a %v cannot be read", v.Type())
	}
	return appendExact(b, reflect.ValueOf(&generic).Elem(), depth)
}

var typeCodes sync.Map // by reflect.Type

// codeOf returns the bytes that name t, or nil if a worker could not find t by
// its name.
func codeOf(t reflect.Type) []byte { return memo(&typeCodes, t, newCode) }

func newCode(t reflect.Type) []byte {
	var parts [][]byte
	switch kind := t.Kind(); {
	case slices.Contains(knownTypes, t):
		return []byte{byte(firstKnownCode + slices.Index(knownTypes, t))}
	case isRegistered(t):
		key, _ := runtime.TypeKey(t)
		return appendField([]byte{registeredCode}, key)
	case t.Name() != "":
	case kind == reflect.Slice:
		parts = [][]byte{{sliceCode}, codeOf(t.Elem())}
	case kind == reflect.Pointer:
		parts = [][]byte{{pointerCode}, codeOf(t.Elem())}
	case kind == reflect.Array:
		parts = [][]byte{binary.AppendUvarint([]byte{arrayCode}, uint64(t.Len())), codeOf(t.Elem())}
	case kind == reflect.Map:
		parts = [][]byte{{mapCode}, codeOf(t.Key()), codeOf(t.Elem())}
	}
	if slices.ContainsFunc(parts, func(part []byte) bool { return part == nil }) {
		return nil
	}
	return slices.Concat(parts...)
}

// typeOfHeld reads what [codeOf] wrote, and returns the type.
func (r *reader) typeOfHeld() (reflect.Type, error) {
	code := r.uvarint()
	switch {
	case r.err != nil:
		return nil, r.err
	case code == registeredCode:
		key := string(r.field())
		if t, ok := runtime.LookupType(key); ok {
			return t, nil
		}
		return nil, fmt.Errorf("an interface holds a %.200s, which is no longer registered with beam.RegisterType", key)
	case code >= firstKnownCode+uint64(len(knownTypes)):
		return nil, fmt.Errorf("an interface holds a type of code %d: upgrade beampubsub to read it", code)
	case code >= firstKnownCode:
		return knownTypes[code-firstKnownCode], nil
	}
	var length int
	if code == arrayCode {
		length = int(r.uvarint())
	}
	first, err := r.typeOfHeld()
	switch {
	case err != nil:
		return nil, err
	case code == sliceCode:
		return reflect.SliceOf(first), nil
	case code == pointerCode:
		return reflect.PointerTo(first), nil
	case code == arrayCode:
		return reflect.ArrayOf(length, first), nil
	}
	second, err := r.typeOfHeld()
	if err != nil {
		return nil, err
	}
	return reflect.MapOf(first, second), nil
}
