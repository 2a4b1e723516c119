package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"

	"github.com/beampubsub/beampubsub/connector"
)

// appendPlain does not use the library's writer of JSON, which writes a decimal
// as its bytes.
func (a *avroSchema) appendPlain(dst, data []byte, e connector.Encoding) ([]byte, error) {
	var value any
	if err := a.decode(a.codec, data, e, &value, avro.TaggedUnions()); err != nil {
		return nil, err
	}
	return appendValue(dst, a.root, value)
}

// appendValue takes a value as the library decodes it, with tagged unions.
func appendValue(dst []byte, n *node, value any) (_ []byte, err error) {
	object, _ := value.(map[string]any)
	switch n.kind {
	case atype.Union:
		for _, branch := range n.branches {
			if inner, ok := object[branch.tag()]; ok {
				return appendValue(dst, branch, inner)
			}
		}
		if value != nil {
			return nil, fmt.Errorf("a %T is no %s", value, n.describe())
		}
		return append(dst, "null"...), nil
	case atype.Record:
		dst = append(dst, '{')
		for _, f := range n.fields {
			if dst, err = appendValue(appendKey(dst, f.Name), f.node, object[f.Name]); err != nil {
				return nil, inField(f.Name, err)
			}
		}
		return append(dst, '}'), nil
	case atype.Map:
		dst = append(dst, '{')
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if dst, err = appendValue(appendKey(dst, key), n.element, object[key]); err != nil {
				return nil, inEntry(key, err)
			}
		}
		return append(dst, '}'), nil
	case atype.Array:
		items, _ := value.([]any)
		dst = append(dst, '[')
		for i, item := range items {
			if dst, err = appendValue(appendComma(dst), n.element, item); err != nil {
				return nil, inItem(i, err)
			}
		}
		return append(dst, ']'), nil
	}
	return appendLeaf(dst, n, value)
}

func appendLeaf(dst []byte, n *node, value any) ([]byte, error) {
	switch value := value.(type) {
	case *big.Rat:
		digits, _ := value.FloatPrec()
		return append(dst, value.FloatString(max(digits, n.def.Scale))...), nil
	case [16]byte:
		if isFixedUUID(n) {
			return fmt.Appendf(dst, `"%x-%x-%x-%x-%x"`, value[:4], value[4:6], value[6:8], value[8:10], value[10:]), nil
		}
	}
	codec, err := n.leaf()
	if err == nil {
		dst, err = codec.AppendEncodeJSON(dst, value)
	}
	return dst, withoutPrefix(err)
}

// appendComma goes before each member of an open object or array.
func appendComma(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '{' || last == '[' {
		return dst
	}
	return append(dst, ',')
}

func appendKey(dst []byte, key string) []byte {
	return append(appendString(appendComma(dst), key), ':')
}

func appendString(dst []byte, text string) []byte {
	buffer := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // A string always encodes.
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}
