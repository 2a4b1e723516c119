package schema

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/beampubsub/beampubsub/connector"
)

func (s *Schema) protoFromPlain(plain []byte, e connector.Encoding) ([]byte, error) {
	m, err := s.unmarshalProto(plain, connector.JSONEncoding)
	if err == nil && bytes.Contains(plain, []byte(`"NaN"`)) {
		err = eachValue(m, setUsualNaN)
	}
	if err != nil {
		return nil, err
	}
	return s.marshalProto(m, e)
}

func setUsualNaN(path protopath.Values) error {
	last := path.Index(-1)
	if value, ok := last.Value.Interface().(float64); !ok || !math.IsNaN(value) {
		return nil
	}
	switch holder, nan := path.Index(-2).Value, protoreflect.ValueOfFloat64(usualNaN); last.Step.Kind() {
	case protopath.ListIndexStep:
		holder.List().Set(last.Step.ListIndex(), nan)
	case protopath.MapIndexStep:
		holder.Map().Set(last.Step.MapIndex(), nan)
	default:
		holder.Message().Set(last.Step.FieldDescriptor(), nan)
	}
	return nil
}

func (s *Schema) protoToPlain(data []byte, e connector.Encoding) (Plain, error) {
	m, err := s.unmarshalProto(data, e)
	if err != nil {
		return Plain{}, err
	}
	w := protoWriter{wellKnown: protojson.MarshalOptions{Resolver: s.protoTypes, UseProtoNames: true}}
	text := w.message(nil, m)
	return Plain{text, checkKnownFields(m)}, w.err
}

// protoWriter writes plain JSON. protojson would quote 64-bit integers.
type protoWriter struct {
	wellKnown protojson.MarshalOptions
	err       error // The first.
}

func (w *protoWriter) message(dst []byte, m protoreflect.Message) []byte {
	if isWellKnown(m.Descriptor()) {
		text, err := compactJSON(m.Interface(), w.wellKnown)
		w.err = cmp.Or(w.err, err)
		return append(dst, text...)
	}
	dst = append(dst, '{')
	for _, f := range printedFields(m) {
		sound := w.err == nil
		if dst = w.field(appendKey(dst, f.TextName()), f, m.Get(f)); sound && w.err != nil {
			w.err = inField(f.TextName(), w.err)
		}
	}
	return append(dst, '}')
}

// printedFields returns the fields of m to write. It leaves out only fields
// that track their presence and are not set.
func printedFields(m protoreflect.Message) []protoreflect.FieldDescriptor {
	var fields, extensions []protoreflect.FieldDescriptor
	for i, all := 0, m.Descriptor().Fields(); i < all.Len(); i++ {
		if f := all.Get(i); m.Has(f) || !f.HasPresence() {
			fields = append(fields, f)
		}
	}
	for f := range m.Range {
		if f.IsExtension() {
			extensions = append(extensions, f)
		}
	}
	slices.SortFunc(extensions, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	return append(fields, extensions...)
}

func (w *protoWriter) field(dst []byte, f protoreflect.FieldDescriptor, value protoreflect.Value) []byte {
	switch {
	case f.IsList():
		dst = append(dst, '[')
		for i := range value.List().Len() {
			dst = w.single(appendComma(dst), f, value.List().Get(i))
		}
		return append(dst, ']')
	case f.IsMap():
		entries := map[string]protoreflect.Value{}
		for key, entry := range value.Map().Range {
			entries[key.String()] = entry
		}
		dst = append(dst, '{')
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			dst = w.single(append(w.text(appendComma(dst), key), ':'), f.MapValue(), entries[key])
		}
		return append(dst, '}')
	}
	return w.single(dst, f, value)
}

// text appends a string, and checks that it is UTF-8, which the library does
// not for proto2.
func (w *protoWriter) text(dst []byte, text string) []byte {
	if !utf8.ValidString(text) {
		w.err = cmp.Or(w.err, errors.New("the string is not UTF-8"))
	}
	return appendString(dst, text)
}

func (w *protoWriter) single(dst []byte, f protoreflect.FieldDescriptor, value protoreflect.Value) []byte {
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		return w.message(dst, v)
	case string:
		return w.text(dst, v)
	case []byte:
		return appendString(dst, base64.StdEncoding.EncodeToString(v))
	case protoreflect.EnumNumber:
		if known := f.Enum().Values().ByNumber(v); known != nil {
			return appendString(dst, string(known.Name()))
		}
		return strconv.AppendInt(dst, int64(v), 10)
	case float32, float64:
		if finite, err := json.Marshal(v); err == nil {
			return append(dst, finite...)
		}
		switch {
		case math.IsNaN(value.Float()):
			return append(dst, `"NaN"`...)
		case value.Float() < 0:
			return append(dst, `"-Infinity"`...)
		}
		return append(dst, `"Infinity"`...)
	default: // An integer or a bool.
		return fmt.Append(dst, v)
	}
}
