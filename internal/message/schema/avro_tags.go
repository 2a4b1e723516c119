package schema

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"

	"github.com/twmb/avro/atype"
)

// A retagger takes the tags that are not needed off decoded unions. The library
// decodes every union in an interface alike: as its bare value, or wrapped in a
// tag, map[string]any{"branch": value}. When encoding, it picks a bare value's
// branch by its Go type. So if that could pick the wrong branch of some union,
// all unions are decoded with tags, and then retagged.
type retagger struct {
	root *node // Of the schema that the Go type reads by.
	// keepsAll keeps every tag. It is for a type with a union of several records,
	// which only tags tell apart.
	keepsAll bool
	// originals has the names that the topic's schema gives to the types of root.
	originals map[string]string
}

// overlapInGo reports whether the bare Go value of one branch might be written as another.
func overlapInGo(branches []*node) bool {
	values := slices.DeleteFunc(slices.Clone(branches), func(b *node) bool { return b.kind == atype.Null })
	if len(values) != 1 {
		return slices.ContainsFunc(values, func(b *node) bool { return !isPrimitive(b) })
	}
	// A map or a record might pass for a tag.
	only := values[0]
	return only.kind == atype.Map && !isPrimitive(only.element) || only.kind == atype.Record && len(only.fields) == 1
}

// isPrimitive is true of the types that each have a Go type to themselves.
func isPrimitive(n *node) bool {
	return n.name == "" && n.element == nil && n.kind != atype.Union && n.kind != atype.Null && n.logical() == ""
}

// typed retags the values of the interfaces within v, which must be settable.
func (r *retagger) typed(n *node, v reflect.Value) {
	switch v.Kind() {
	case reflect.Interface:
		if !v.IsNil() {
			v.Set(reflect.ValueOf(r.untyped(n, v.Interface())))
		}
	case reflect.Pointer:
		r.typed(n, v.Elem())
	case reflect.Struct:
		for f, value := range fieldsOf(n, v) {
			r.typed(f.node, value)
		}
	case reflect.Slice, reflect.Array:
		for i, array := 0, n.part(atype.Array); array != nil && i < v.Len(); i++ {
			r.typed(array.element, v.Index(i))
		}
	case reflect.Map:
		holder := n.holderOf(v)
		for key, entry := range v.Seq2() {
			if inner := holder.member(key.String()); inner != nil {
				copied := reflect.New(entry.Type()).Elem()
				copied.Set(entry)
				r.typed(inner, copied)
				v.SetMapIndex(key, copied)
			}
		}
	}
}

func (r *retagger) untyped(n *node, value any) any {
	switch value := value.(type) {
	case []any:
		for i := 0; i < len(value) && n.kind == atype.Array; i++ {
			value[i] = r.untyped(n.element, value[i])
		}
	case map[string]any:
		for key, entry := range value {
			if branch := n.branchNamed(key); branch >= 0 {
				return r.union(n, n.branches[branch], r.untyped(n.branches[branch], entry))
			}
			if inner := n.member(key); inner != nil {
				value[key] = r.untyped(inner, entry)
			}
		}
	}
	return value
}

func (r *retagger) union(n, branch *node, bare any) any {
	if !r.keepsAll && (isPrimitive(branch) || !n.overlapsInGo || isWrittenAs(n, bare, map[string]any{branch.tag(): bare})) {
		return bare
	}
	return map[string]any{cmp.Or(r.originals[branch.tag()], branch.tag()): bare}
}

func isWrittenAs(n *node, bare, tagged any) bool {
	got, err := n.appendEncoded(nil, bare)
	want, wantErr := n.appendEncoded(nil, tagged)
	return cmp.Or(err, wantErr) == nil && cmp.Or(checkAndSort(n, got), checkAndSort(n, want)) == nil && bytes.Equal(got, want)
}
