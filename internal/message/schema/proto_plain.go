package schema

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// appendMessage does not use protojson, which quotes 64-bit integers.
func appendMessage(dst []byte, m protoreflect.Message) []byte {
	dst = append(dst, '{')
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		if f := fields.Get(i); m.Has(f) || !f.HasPresence() {
			dst = appendField(appendKey(dst, f.TextName()), f, m.Get(f))
		}
	}
	return append(dst, '}')
}

func appendField(dst []byte, f protoreflect.FieldDescriptor, value protoreflect.Value) []byte {
	switch {
	case f.IsList():
		dst = append(dst, '[')
		for i := range value.List().Len() {
			dst = appendSingle(appendComma(dst), f, value.List().Get(i))
		}
		return append(dst, ']')
	case f.IsMap():
		entries := map[string]protoreflect.Value{}
		for key, entry := range value.Map().Range {
			entries[key.String()] = entry
		}
		dst = append(dst, '{')
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			dst = appendSingle(appendKey(dst, key), f.MapValue(), entries[key])
		}
		return append(dst, '}')
	}
	return appendSingle(dst, f, value)
}

func appendSingle(dst []byte, f protoreflect.FieldDescriptor, value protoreflect.Value) []byte {
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		return appendMessage(dst, v)
	case string:
		return appendString(dst, v)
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
