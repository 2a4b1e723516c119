package schema

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"reflect"
	"slices"

	"github.com/twmb/avro/atype"
)

// checkGoValue refuses a value that the library has written as something else:
// a number as an infinity, a Go map as a record that lacks some of its keys, or
// a Go map of one key as a union's tag. v has been encoded, so it has no cycle.
func checkGoValue(n *node, v reflect.Value) error {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if v.Kind() == reflect.Interface && v.Elem().Kind() == reflect.Map {
			return checkGoMap(n, v.Elem(), true)
		}
		return checkGoValue(n, v.Elem())
	case reflect.Float64:
		if f := v.Float(); n.part(atype.Float) != nil && n.part(atype.Double) == nil && math.IsInf(float64(float32(f)), 0) && !math.IsInf(f, 0) {
			return fmt.Errorf("%v is too large for a float", f)
		}
	case reflect.Struct:
		for f, value := range fieldsOf(n, v) {
			if err := checkGoValue(f.node, value); err != nil {
				return inField(f.Name, err)
			}
		}
	case reflect.Slice, reflect.Array:
		for i, array := 0, n.part(atype.Array); array != nil && i < v.Len(); i++ {
			if err := checkGoValue(array.element, v.Index(i)); err != nil {
				return inItem(i, err)
			}
		}
	case reflect.Map:
		return checkGoMap(n, v, false)
	}
	return nil
}

func checkGoMap(n *node, v reflect.Value, inInterface bool) error {
	holder := n
	for key, entry := range v.Seq2() {
		if branch := n.taggedBranch(v, key.String(), entry); branch != nil {
			// A map of interfaces is how a user gives a tag on purpose. But a decoder
			// may have made the same map of a record or a map with that one key.
			mayBeDecoded := !inInterface && isOptional(n) && slices.ContainsFunc(n.branches, func(b *node) bool { return b.member(key.String()) != nil })
			if entry.Kind() != reflect.Interface || mayBeDecoded {
				return fmt.Errorf("a map whose only key is %q cannot be told from a branch of its union", key.String())
			}
			return checkGoValue(branch, entry)
		}
		if holder = holder.holderOf(v); holder == nil {
			return nil
		}
		inner := holder.member(key.String())
		if inner == nil {
			return unknownField(key.String(), holder)
		}
		if err := checkGoValue(inner, entry); err != nil {
			return inMember(key.String(), err)
		}
	}
	return nil
}

// taggedBranch returns the branch of n that the library takes map v for, or nil.
func (n *node) taggedBranch(v reflect.Value, key string, entry reflect.Value) *node {
	i := n.branchNamed(key)
	if v.Len() != 1 || i < 0 {
		return nil
	}
	if _, err := n.branches[i].appendEncoded(nil, entry.Interface()); err != nil {
		return nil
	}
	return n.branches[i]
}

var nilable = []reflect.Kind{reflect.Pointer, reflect.Map, reflect.Slice, reflect.Interface}

// mayPassForTag reports whether a value of t, which stands for a union, might be taken for a tag.
func mayPassForTag(t reflect.Type, union *node) bool {
	return t.Kind() == reflect.Map && (!isOptional(union) || slices.Contains(nilable, t.Elem().Kind()))
}

// isOptional is true of a union that has one branch at most, apart from null.
func isOptional(union *node) bool {
	return len(union.branches) == 1 || len(union.branches) == 2 && union.part(atype.Null) != nil
}

// holderOf returns the record or the map that n writes a Go map as, or nil.
func (n *node) holderOf(v reflect.Value) *node {
	var only *node
	holders := 0
	for _, p := range n.parts() {
		if p.kind == atype.Record || p.kind == atype.Map {
			only, holders = p, holders+1
		}
	}
	if holders < 2 {
		return only
	}
	data, err := n.appendEncoded(nil, v.Interface())
	if err != nil {
		return nil
	}
	branch, _ := binary.Varint(data)
	return n.branches[branch]
}

// fieldsOf yields the fields of struct v that n has a place for. Of several
// records in a union, the first with such a field counts.
func fieldsOf(n *node, v reflect.Value) iter.Seq2[field, reflect.Value] {
	return func(yield func(field, reflect.Value) bool) {
		for _, own := range goFields(v.Type()) {
			value, err := v.FieldByIndexErr(own.index) // It fails if an embedded pointer is nil.
			for _, record := range n.parts() {
				if f, ok := own.in(record); ok && err == nil {
					if !yield(f, value) {
						return
					}
					break
				}
			}
		}
	}
}
