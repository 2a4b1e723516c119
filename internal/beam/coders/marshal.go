package coders

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"sync"
)

var addressNeeded sync.Map // bool, by reflect.Type

// MarshalJSON is like [json.Marshal], but keeps a value such as a big.Int,
// whose marshalling method is on its pointer. Given a struct that holds one,
// json.Marshal writes {} for it.
func MarshalJSON(value any) ([]byte, error) {
	if t := reflect.TypeOf(value); t != nil && memo(&addressNeeded, t, needsAddress) {
		value = addressable(value).Addr().Interface()
	}
	return json.Marshal(value)
}

func needsAddress(t reflect.Type) (needed bool) {
	walk(t, "", nil, func(part reflect.Type, _ string, _ []reflect.Type) bool {
		// What lies behind a pointer or in a slice has an address already.
		inPlace := part.Kind() == reflect.Struct || part.Kind() == reflect.Array
		if !inPlace || slices.ContainsFunc(marshalers, part.Implements) {
			return false
		}
		needed = needed || part.Kind() == reflect.Struct && hasPrivateState(part) && encodesItself(part)
		return !needed
	})
	return needed
}

var marshalers = []reflect.Type{reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler]()}
