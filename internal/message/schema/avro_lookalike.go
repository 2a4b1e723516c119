package schema

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/beampubsub/beampubsub/connector"
)

// lookalikeMaps lists, for Go map types, the keys that name a branch of a union.
// The library takes a map with just such a key for a tagged value, if what is
// under the key fits that branch, and so would write something else.
type lookalikeMaps map[reflect.Type][]string

func (l *lookalikeMaps) add(t reflect.Type, union *node) {
	// A map of interfaces is the way to give a tag on purpose.
	if t.Kind() != reflect.Map || t.Elem().Kind() == reflect.Interface {
		return
	}
	nilable := slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Map, reflect.Slice}, t.Elem().Kind())
	if !nilable && len(union.branches) <= 2 && slices.ContainsFunc(union.branches, func(b *node) bool { return b.tag() == "null" }) {
		return // Such a value fits neither null nor the map.
	}
	if *l == nil {
		*l = lookalikeMaps{}
	}
	for _, branch := range union.branches {
		(*l)[t] = append((*l)[t], branch.tag())
	}
}

// guard makes encode refuse a value that holds such a map.
func (l lookalikeMaps) guard(encode encodeFunc) encodeFunc {
	if len(l) == 0 {
		return encode
	}
	return func(value any, e connector.Encoding) ([]byte, error) {
		data, err := encode(value, e)
		if err == nil { // So the value has no cycle.
			err = l.check(reflect.ValueOf(value))
		}
		if err != nil {
			return nil, err
		}
		return data, nil
	}
}

func (l lookalikeMaps) check(v reflect.Value) error {
	switch v.Kind() {
	case reflect.Pointer:
		return l.check(v.Elem())
	case reflect.Struct:
		for _, f := range goFields(v.Type()) {
			inner, err := v.FieldByIndexErr(f.index)
			if err != nil {
				continue // An embedded pointer is nil.
			}
			if err := l.check(inner); err != nil {
				return inField(f.name, err)
			}
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			if err := l.check(v.Index(i)); err != nil {
				return inItem(i, err)
			}
		}
	case reflect.Map:
		for key, entry := range v.Seq2() {
			if v.Len() == 1 && slices.Contains(l[v.Type()], key.String()) {
				return fmt.Errorf("a map whose only key is %q cannot be told from a branch of its union", key.String())
			}
			if err := l.check(entry); err != nil {
				return inEntry(key.String(), err)
			}
		}
	}
	return nil
}
