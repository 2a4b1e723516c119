package schema

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"

	"github.com/beampubsub/beampubsub/internal/message/avrodef"
)

// node is a type in a schema. Unlike in the library's tree, a use of a named
// type is the node that defines it, so a recursive schema has cycles.
type node struct {
	kind    string
	name    string // The full name of a record, enum or fixed.
	def     *avro.SchemaNode
	fields  []field
	places  map[string]int // Of the fields, by name.
	element *node          // Of an array or a map.

	branches []*node
	// byExactness is the order in which plain JSON tries the branches.
	byExactness []int
	// overlapsInJSON is true if plain JSON may need a tag to tell the branches
	// apart.
	overlapsInJSON bool
	// overlapsInGo is true if a value in a Go interface may need such a tag.
	overlapsInGo bool

	codec func() (*avro.Schema, error)
}

type field struct {
	*avro.SchemaField
	node        *node
	defaultData func() ([]byte, error)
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
		return cmp.Or(a.named[def.Type], a.named[strings.TrimPrefix(def.Type, ".")])
	}
	n.kind, n.def = def.Type, def
	if n.kind == atype.Error || n.kind == atype.Record {
		n.kind, n.places = atype.Record, map[string]int{}
	}
	n.codec = sync.OnceValues(func() (*avro.Schema, error) { return def.Schema(avrodef.AnyNames) })
	for i, child := range children(def) {
		switch linked := a.link(child, namespace); n.kind {
		case atype.Record:
			n.fields, n.places[def.Fields[i].Name] = append(n.fields, newField(&def.Fields[i], linked)), i
		case atype.Union:
			n.branches = append(n.branches, linked)
		default:
			n.element = linked
		}
	}
	if n.kind == atype.Union {
		a.unions = append(a.unions, n)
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
		namespace := def.Namespace
		if strings.Contains(def.Name, ".") {
			namespace = namespaceOf(def.Name)
		}
		if namespace == "" {
			return shortName(def.Name)
		}
		return namespace + "." + shortName(def.Name)
	}
	return ""
}

func shortName(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }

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

// appendEncoded appends the binary form of a Go value of n.
func (n *node) appendEncoded(dst []byte, value any) ([]byte, error) {
	codec, err := n.codec()
	if err != nil {
		return nil, err
	}
	return codec.AppendEncode(dst, value)
}

// parts returns the branches of a union, and any other type by itself.
func (n *node) parts() []*node {
	if n.kind == atype.Union {
		return n.branches
	}
	return []*node{n}
}

// part returns the first of the parts of n that is of a kind, or nil.
func (n *node) part(kind string) *node {
	for _, p := range n.parts() {
		if p.kind == kind {
			return p
		}
	}
	return nil
}

// branchNamed returns the branch that a tag names, in full or without its namespace, or -1.
func (n *node) branchNamed(tag string) int {
	if i := slices.IndexFunc(n.branches, func(b *node) bool { return b.tag() == tag }); i >= 0 {
		return i
	}
	return slices.IndexFunc(n.branches, func(b *node) bool { return shortName(b.tag()) == tag })
}

// member returns the type of what a map or a record has under a key, or nil.
func (n *node) member(key string) *node {
	if n == nil {
		return nil
	}
	if i, ok := n.places[key]; ok {
		return n.fields[i].node
	}
	return n.element
}

// placeOf returns the place in record n of a field, by its name or else by an
// alias on either side, or -1.
func (n *node) placeOf(name string, aliases []string) int {
	if i, ok := n.places[name]; ok {
		return i
	}
	return slices.IndexFunc(n.fields, func(f field) bool { return slices.Contains(f.Aliases, name) || slices.Contains(aliases, f.Name) })
}

func newField(def *avro.SchemaField, n *node) field {
	return field{def, n, sync.OnceValues(func() ([]byte, error) {
		if !def.HasDefault {
			return nil, errors.New("it is missing, and has no default")
		}
		// The library writes a default only for a field that a record's value lacks.
		codec, err := (&avro.SchemaNode{Type: atype.Record, Name: "beampubsub.Default", Fields: []avro.SchemaField{*def}}).Schema(avrodef.AnyNames)
		if err != nil {
			return nil, withoutPrefix(err)
		}
		data, err := codec.Encode(map[string]any{})
		if err != nil {
			return nil, withoutPrefix(err)
		}
		return data, checkAndSort(n, data)
	})}
}

func (f field) appendDefault(dst []byte) ([]byte, error) {
	data, err := f.defaultData()
	return append(dst, data...), err
}
