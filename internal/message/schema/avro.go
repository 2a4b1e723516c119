package schema

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/bom"
)

// avroSchema is the library's codec for a schema, and the schema as a graph.
type avroSchema struct {
	codec *avro.Schema
	root  *node
	named map[string]*node // By full name.
}

// node is a type in a schema. Unlike in the library's tree, a use of a named
// type is the node that defines it, so a recursive schema has cycles.
type node struct {
	kind     string
	name     string // The full name of a record, enum or fixed.
	def      *avro.SchemaNode
	fields   []field
	element  *node // Of an array or a map.
	branches []*node

	// leaf is the codec of a type that holds no other.
	leaf func() (*avro.Schema, error)
}

type field struct {
	*avro.SchemaField
	node *node
}

func parseAvro(definition string) (*avroSchema, error) {
	codec, err := avro.Parse(definition)
	if err != nil {
		return nil, fmt.Errorf("the definition is not an Avro schema: %w", withoutPrefix(err))
	}
	a := &avroSchema{codec: codec, named: map[string]*node{}}
	root := codec.Root()
	a.define(root)
	a.root = a.link(root, "")
	return a, nil
}

// define makes a node for each named type, so that link can find them all.
func (a *avroSchema) define(def *avro.SchemaNode) {
	if name := fullName(def); name != "" {
		a.named[name] = &node{name: name}
	}
	for _, child := range children(def) {
		a.define(child)
	}
}

func (a *avroSchema) link(def *avro.SchemaNode, namespace string) *node {
	n := &node{}
	switch def.Type {
	case atype.Record, atype.Error, atype.Enum, atype.Fixed:
		n = a.named[fullName(def)]
		namespace = namespaceOf(n.name)
	case atype.Null, atype.Boolean, atype.Int, atype.Long, atype.Float, atype.Double, atype.Bytes, atype.String,
		atype.Array, atype.Map, atype.Union:
	default:
		if local := a.named[namespace+"."+def.Type]; local != nil && !strings.Contains(def.Type, ".") {
			return local
		}
		return a.named[strings.TrimPrefix(def.Type, ".")]
	}
	n.kind, n.def = def.Type, def
	if n.kind == atype.Error {
		n.kind = atype.Record
	}
	n.leaf = sync.OnceValues(func() (*avro.Schema, error) { return def.Schema() })
	for i, child := range children(def) {
		switch linked := a.link(child, namespace); n.kind {
		case atype.Record:
			n.fields = append(n.fields, field{&def.Fields[i], linked})
		case atype.Union:
			n.branches = append(n.branches, linked)
		default:
			n.element = linked
		}
	}
	return n
}

func children(def *avro.SchemaNode) (all []*avro.SchemaNode) {
	switch def.Type {
	case atype.Record, atype.Error:
		for i := range def.Fields {
			all = append(all, &def.Fields[i].Type)
		}
	case atype.Union:
		for i := range def.Branches {
			all = append(all, &def.Branches[i])
		}
	case atype.Array:
		all = append(all, def.Items)
	case atype.Map:
		all = append(all, def.Values)
	}
	return all
}

// fullName is empty unless def defines a named type.
func fullName(def *avro.SchemaNode) string {
	switch def.Type {
	case atype.Record, atype.Error, atype.Enum, atype.Fixed:
		if strings.Contains(def.Name, ".") {
			return strings.TrimPrefix(def.Name, ".")
		}
		return strings.TrimPrefix(def.Namespace+"."+def.Name, ".")
	}
	return ""
}

func namespaceOf(name string) string { return name[:max(0, strings.LastIndexByte(name, '.'))] }

// tag is the name of n as a branch of a union.
func (n *node) tag() string {
	if n.name != "" {
		return n.name
	}
	return n.kind
}

// logical returns the logical type of n, unless it has none or Avro ignores it.
func (n *node) logical() string {
	if n.def.LogicalType == "" || !n.def.OkLogicalType() {
		return ""
	}
	return n.def.LogicalType
}

// decode reads data that was written by a, with a codec that was made for it.
func (a *avroSchema) decode(codec *avro.Schema, data []byte, e connector.Encoding, target any, options ...avro.Opt) error {
	if e == connector.JSONEncoding {
		return withoutPrefix(codec.DecodeJSON(bom.Trim(data), target, options...))
	}
	if err := checkBinary(a.root, data, false); err != nil {
		return err
	}
	_, err := codec.Decode(data, target, options...)
	return withoutPrefix(err)
}

// encode returns the data for a value that has every field of a, or is a map.
func (a *avroSchema) encode(value any, e connector.Encoding) ([]byte, error) {
	scratch := scratchPool.Get().(*[]byte)
	defer scratchPool.Put(scratch)
	// The binary form is made even for JSON, to be checked: the library would
	// replace the bytes of a string that is not UTF-8.
	data, err := a.codec.AppendEncode((*scratch)[:0], value)
	if err == nil {
		err = checkBinary(a.root, data, e == connector.JSONEncoding)
	}
	if err == nil && e == connector.JSONEncoding {
		data, err = a.codec.AppendEncodeJSON(data[:0], value, avro.TaggedUnions())
	}
	if err != nil {
		return nil, withoutPrefix(err)
	}
	*scratch = data
	return append([]byte(nil), data...), nil
}

// scratchPool lets a payload be allocated once, at its final size.
var scratchPool = sync.Pool{New: func() any { return new([]byte) }}

// withoutPrefix drops the library's name from its error, and the library's types.
func withoutPrefix(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(strings.TrimPrefix(strings.TrimPrefix(err.Error(), "avro: "), "avro json: "))
}
