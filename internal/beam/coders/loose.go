package coders

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
)

// The loose coder is for values that have no better one. It writes JSON if that
// decodes to the same value, and otherwise the exact form. It cannot always use
// the exact form: checkpoints hold JSON, and a key in one must stay equal to
// itself.

// exactMark opens the exact form. No JSON opens with it.
const exactMark = 0

func encodeLoose(element beam.T) ([]byte, error) { return marshalLoose(addressable(element)) }

func decodeLoose(t reflect.Type, b []byte) (beam.T, error) {
	v := reflect.New(t).Elem()
	err := unmarshalLoose(b, v)
	return v.Interface(), err
}

func looseCodec() codec {
	return codec{
		func(b []byte, v reflect.Value) ([]byte, error) {
			encoded, err := marshalLoose(v)
			return appendField(b, encoded), err
		},
		func(r *reader, v reflect.Value) error { return unmarshalLoose(r.field(), v) },
	}
}

func marshalLoose(v reflect.Value) ([]byte, error) {
	if jsonKeeps(v, 0) {
		// What JSON refuses, such as NaN or the year 10000, has an exact form too.
		if text, err := json.Marshal(v.Addr().Interface()); err == nil {
			return text, nil
		}
	}
	return appendExact([]byte{exactMark}, v, 0)
}

func unmarshalLoose(b []byte, v reflect.Value) error {
	if len(b) == 0 || b[0] != exactMark {
		return json.Unmarshal(b, v.Addr().Interface())
	}
	r := reader{rest: b[1:]}
	err := r.exact(v)
	return errors.Join(r.err, err)
}

// jsonKeeps is false of a value that would come back from JSON as another.
func jsonKeeps(v reflect.Value, depth int) bool {
	if verdict := jsonVerdictOn(v.Type()); verdict != byValue || depth > maxNesting {
		return verdict == always
	}
	depth++
	switch v.Kind() {
	case reflect.String:
		return utf8.ValidString(v.String())
	case reflect.Interface:
		switch v.Interface().(type) {
		case nil, bool, float64:
			return true
		case string, []any, map[string]any:
			return !isNil(v.Elem()) && jsonKeeps(v.Elem(), depth)
		}
		return false
	case reflect.Pointer:
		return v.IsNil() || !isNil(v.Elem()) && jsonKeeps(v.Elem(), depth)
	case reflect.Map:
		for entry := v.MapRange(); entry.Next(); {
			if !jsonKeeps(entry.Key(), depth) || !jsonKeeps(entry.Value(), depth) {
				return false
			}
		}
	case reflect.Struct:
		for _, f := range exactFieldsOf(v.Type()) {
			field := v.FieldByIndex(f.index)
			if f.omitsEmpty && isEmptyButSet(field) || !jsonKeeps(field, depth) {
				return false
			}
		}
	default:
		for i := range v.Len() {
			if !jsonKeeps(v.Index(i), depth) {
				return false
			}
		}
	}
	return true
}

// A jsonVerdict says whether JSON keeps the values of a type.
type jsonVerdict int

const (
	byValue jsonVerdict = iota
	always
	never
)

var jsonVerdicts sync.Map // by reflect.Type

func jsonVerdictOn(t reflect.Type) jsonVerdict { return memo(&jsonVerdicts, t, judgeForJSON) }

func judgeForJSON(t reflect.Type) jsonVerdict {
	switch kind := t.Kind(); {
	case encodesItself(t) && decodesItself(t):
		return always
	case encodesItself(t), decodesItself(t), kind == reflect.Struct && hidesFromJSON(t), kind == reflect.Pointer && hasCoder(t):
		return never
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return always
	case slices.Contains([]reflect.Kind{reflect.String, reflect.Interface, reflect.Pointer, reflect.Map, reflect.Struct, reflect.Slice, reflect.Array}, kind):
		return byValue
	}
	return always
}

// hidesFromJSON reports whether a field of t is left out of its JSON, by its tag
// or for having the name of another.
func hidesFromJSON(t reflect.Type) bool {
	seen := map[string]bool{}
	return slices.ContainsFunc(namesInJSON(t), func(name string) bool {
		hidden := name == "-" || seen[name]
		seen[name] = true
		return hidden
	})
}

func namesInJSON(t reflect.Type) (names []string) {
	for _, f := range carriedFields(t) {
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name != "":
			names = append(names, name)
		case !embedsStruct(f):
			names = append(names, f.Name)
		case f.Type.Kind() == reflect.Struct:
			names = append(names, namesInJSON(f.Type)...)
		default:
			names = append(names, "-") // An embedded pointer to an empty struct comes back nil.
		}
	}
	return names
}

func isNil(v reflect.Value) bool {
	kind := v.Kind()
	return (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map || kind == reflect.Interface) && v.IsNil()
}

// isEmptyButSet is true of what omitempty leaves out, although it is not the zero value.
func isEmptyButSet(v reflect.Value) bool {
	if v.CanFloat() {
		return v.Float() == 0 && math.Signbit(v.Float())
	}
	return (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && !v.IsNil() && v.Len() == 0
}
