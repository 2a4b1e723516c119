package schema

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"

	"github.com/beampubsub/beampubsub/internal/message/avrodef"
)

var (
	anyType           = reflect.TypeFor[any]()
	textMarshalerType = reflect.TypeFor[encoding.TextMarshaler]()
)

// A deriver works out the schema of a Go type from a topic's schema: the same
// types, with the fields that the Go type has. The library then resolves
// between the two by Avro's own rules.
type deriver struct {
	// fieldsOf returns the derived fields of a record that struct t stands for.
	// oneOfSeveral is true if t stands for several records of one union.
	fieldsOf func(record *node, t reflect.Type, oneOfSeveral bool) ([]avro.SchemaField, error)
	// dropsBranches leaves out the records of a union that a struct does not fit.
	dropsBranches bool

	names map[pairing]string
	uses  map[string]int // How many derived types each full name of the topic's schema has.

	// differs is true once the derived schema needs resolving.
	differs bool
	// needsTags is true if only a tag can tell which record an interface holds.
	needsTags bool
	// mayMistake is true if an interface holds a union whose bare value may not tell its branch.
	mayMistake bool
	// hasGoMaps is true if a Go map may stand for a record, or pass for a tag.
	hasGoMaps bool
	// mayOverflow is true if a float is held by a wider type.
	mayOverflow bool
}

// pairing is a named type, and the Go type that stands for it.
type pairing struct {
	node *node
	typ  reflect.Type
}

func (d *deriver) schemaOf(root *node, t reflect.Type) (*avro.Schema, error) {
	d.names, d.uses = map[pairing]string{}, map[string]int{}
	def, err := d.derive(root, t, false)
	if err != nil || !d.differs {
		return nil, err
	}
	derived, err := def.Schema(avrodef.AnyNames)
	return derived, withoutPrefix(err)
}

func (d *deriver) derive(n *node, t reflect.Type, oneOfSeveral bool) (avro.SchemaNode, error) {
	t = behindPointers(t)
	switch n.kind {
	case atype.Record:
		return d.record(n, t, oneOfSeveral)
	case atype.Union:
		return d.union(n, t)
	case atype.Array:
		items, err := d.derive(n.element, elementOf(t), false)
		return avro.SchemaNode{Type: n.kind, Items: &items}, err
	case atype.Map:
		values, err := d.derive(n.element, elementOf(t), false)
		return avro.SchemaNode{Type: n.kind, Values: &values}, err
	}
	d.mayOverflow = d.mayOverflow || n.kind == atype.Float && t.Kind() != reflect.Float32
	if n.kind == atype.Enum && isBareInteger(t) {
		return avro.SchemaNode{}, fmt.Errorf("%v would hold an enum by its position, which a revision can change: use a string", t)
	}
	def := avro.SchemaNode{
		Type: n.kind, LogicalType: n.def.LogicalType, Precision: n.def.Precision, Scale: n.def.Scale,
		Symbols: n.def.Symbols, Size: n.def.Size,
	}
	if n.name != "" {
		var known bool
		if def.Name, known = d.name(pairing{node: n}); known {
			return avro.SchemaNode{Type: def.Name}, nil
		}
	}
	return def, nil
}

func (d *deriver) record(n *node, t reflect.Type, oneOfSeveral bool) (def avro.SchemaNode, err error) {
	if t.Kind() != reflect.Struct {
		t, d.hasGoMaps = anyType, true
	}
	name, known := d.name(pairing{n, t})
	if known {
		return avro.SchemaNode{Type: name}, nil
	}
	def = avro.SchemaNode{Type: atype.Record, Name: name}
	if t != anyType {
		def.Fields, err = d.fieldsOf(n, t, oneOfSeveral)
		return def, err
	}
	for _, f := range n.fields {
		derived, err := d.field(f, f.Name, anyType)
		if err != nil {
			return def, err
		}
		def.Fields = append(def.Fields, derived)
	}
	return def, nil
}

// field derives f, which the Go type t holds under the given name.
func (d *deriver) field(f field, name string, t reflect.Type) (avro.SchemaField, error) {
	def, err := d.derive(f.node, t, false)
	if err != nil {
		return avro.SchemaField{}, inField(f.Name, err)
	}
	derived := avro.SchemaField{Name: name, Type: def}
	if t == anyType { // A map may leave a field out.
		derived.Default, derived.HasDefault = f.Default, f.HasDefault
	}
	if name != f.Name {
		derived.Aliases, d.differs = []string{f.Name}, true
	}
	return derived, nil
}

func (d *deriver) union(n *node, t reflect.Type) (avro.SchemaNode, error) {
	records := 0
	for _, branch := range n.branches {
		if branch.kind == atype.Record {
			records++
		}
	}
	d.needsTags = d.needsTags || records > 1 && t.Kind() != reflect.Struct
	d.mayMistake = d.mayMistake || t.Kind() == reflect.Interface && n.overlapsInGo
	d.hasGoMaps = d.hasGoMaps || mayPassForTag(t, n)
	def, fitting := avro.SchemaNode{Type: atype.Union}, records
	for _, branch := range n.branches {
		names, uses := d.names, d.uses
		if d.dropsBranches && records > 1 { // What a dropped branch defined is forgotten with it.
			names, uses = maps.Clone(names), maps.Clone(uses)
		}
		derived, err := d.derive(branch, t, records > 1)
		switch {
		case err == nil:
			def.Branches = append(def.Branches, derived)
		case d.dropsBranches && branch.kind == atype.Record && fitting > 1:
			d.names, d.uses, d.differs = names, uses, true
			fitting--
		default:
			return def, err
		}
	}
	return def, nil
}

// name returns the derived name of a type, and whether it is defined already.
// A record that two Go types stand for is derived twice. The second gets another
// namespace, which Avro ignores when it matches names.
func (d *deriver) name(p pairing) (name string, known bool) {
	if name, known = d.names[p]; known {
		return name, true
	}
	name = p.node.name
	if uses := d.uses[name]; uses > 0 {
		name = fmt.Sprintf("use%d.%s", uses, name)
	}
	d.uses[p.node.name]++
	d.names[p] = name
	return name, false
}

func elementOf(t reflect.Type) reflect.Type {
	if slices.Contains([]reflect.Kind{reflect.Slice, reflect.Array, reflect.Map}, t.Kind()) {
		return t.Elem()
	}
	return anyType
}

func isBareInteger(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return (zero.CanInt() || zero.CanUint()) && !reflect.PointerTo(t).Implements(textMarshalerType)
}

// unmatched is the error for a field of struct t that a record lacks.
func unmatched(f goField, t reflect.Type, record *node, fixes ...string) error {
	if name := f.lookalike(record); name != "" {
		return fmt.Errorf("%v.%s needs the tag `avro:%q` to match the schema", t, f.goName, name)
	}
	fixes = append(fixes, "`avro:\"-\"` to leave it out")
	return inField(f.name, fmt.Errorf("the schema's %s has no such field for %v.%s: tag it with its name in the schema, or with %s",
		record.name, t, f.goName, strings.Join(fixes, ", or with ")))
}
