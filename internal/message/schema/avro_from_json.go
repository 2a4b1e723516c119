package schema

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/avro/atype"
)

// A dialect is a way to write an Avro value as JSON.
type dialect int

const (
	// plainJSON is for people: decimals are numbers, and a union's value has a tag only where it needs one.
	plainJSON dialect = iota
	// avroJSON is the data of a topic with the JSON encoding.
	avroJSON
)

// triesPerByte bounds the search for the branches of nested unions.
const triesPerByte = 64

var errAmbiguous = errors.New("too many branches of its unions had to be tried")

// jsonReader turns JSON into binary Avro. The library's reader would take the first
// branch of a union that will do, even if digits are lost, and read null as NaN.
type jsonReader struct {
	dialect   dialect
	triesLeft int

	// lost is the first field that the schema has no place for. Only avroJSON may have one.
	lost error
	// filled is true once a default stands for a field that was left out.
	filled bool
}

func newJSONReader(d dialect, text []byte) *jsonReader {
	return &jsonReader{dialect: d, triesLeft: triesPerByte * (len(text) + 1024)}
}

// read returns the binary form of text, which holds an n.
func (r *jsonReader) read(n *node, text []byte) ([]byte, error) {
	v, err := parseJSON(text)
	if err != nil {
		return nil, err
	}
	return r.value(nil, n, &v, 0)
}

func (r *jsonReader) value(dst []byte, n *node, v *jsonValue, depth int) ([]byte, error) {
	if r.triesLeft--; r.triesLeft < 0 {
		return nil, errAmbiguous
	}
	switch {
	case n.kind == atype.Union:
		return r.union(dst, n, v, depth)
	case (v.kind == '{' || v.kind == '[') && depth >= maxDepth:
		return nil, errTooDeep
	case n.kind == atype.Record && v.kind == '{':
		return r.record(dst, n, v.items, depth+1)
	case n.kind == atype.Map && v.kind == '{', n.kind == atype.Array && v.kind == '[':
		return r.items(dst, n, v.items, depth+1)
	}
	return appendBinaryLeaf(dst, n, v, r.dialect)
}

func (r *jsonReader) record(dst []byte, n *node, members []jsonValue, depth int) (_ []byte, err error) {
	given := make([]*jsonValue, len(n.fields))
	for i := range members {
		if at, known := n.places[members[i].name]; known {
			given[at] = &members[i]
			continue
		}
		unknown := unknownField(members[i].name, n)
		if r.dialect == plainJSON {
			return nil, unknown
		}
		r.lost = cmp.Or(r.lost, unknown)
	}
	for i, f := range n.fields {
		if given[i] != nil {
			dst, err = r.value(dst, f.node, given[i], depth)
		} else {
			dst, err = f.appendDefault(dst)
			r.filled = true
		}
		if err != nil {
			return nil, inField(f.Name, err)
		}
	}
	return dst, nil
}

func unknownField(name string, record *node) error {
	return inField(fmt.Sprintf("%.60q", name), fmt.Errorf("the schema's %s has no such field", record.name))
}

func (r *jsonReader) items(dst []byte, n *node, items []jsonValue, depth int) (_ []byte, err error) {
	if len(items) > 0 {
		dst = binary.AppendVarint(dst, int64(len(items)))
	}
	for i := range items {
		if n.kind == atype.Map {
			dst = appendSized(dst, items[i].name)
		}
		if dst, err = r.value(dst, n.element, &items[i], depth); err != nil && n.kind == atype.Map {
			return nil, inEntry(items[i].name, err)
		} else if err != nil {
			return nil, inItem(i, err)
		}
	}
	return append(dst, 0), nil
}

// union reads a union's value. An object whose only name is that of a branch
// can be a tag. In plain JSON, if the union never needs a tag, the object is
// first tried as a bare value, so that any map can be given.
func (r *jsonReader) union(dst []byte, n *node, v *jsonValue, depth int) ([]byte, error) {
	type reading struct {
		branch int
		value  *jsonValue
	}
	readings := make([]reading, 0, 8)
	for _, branch := range n.byExactness {
		readings = append(readings, reading{branch, v})
	}
	if v.kind == '{' && len(v.items) == 1 {
		if branch := n.branchNamed(v.items[0].name); branch >= 0 && (r.dialect == avroJSON || n.overlapsInJSON) {
			readings = slices.Insert(readings, 0, reading{branch, &v.items[0]})
		} else if branch >= 0 {
			readings = append(readings, reading{branch, &v.items[0]})
		}
	}
	var nearest error
	for _, try := range readings {
		data, err := r.value(binary.AppendVarint(dst, int64(try.branch)), n.branches[try.branch], try.value, depth)
		switch _, wrongType := errors.AsType[*typeError](err); {
		case err == nil, errors.Is(err, errAmbiguous), errors.Is(err, errTooDeep):
			return data, err
		case wrongType && depthOf(err) == 0 && try.value == v:
		case nearest == nil || depthOf(err) > depthOf(nearest):
			nearest = err
		}
	}
	return nil, cmp.Or[error](nearest, &typeError{n, v})
}

// orderByExactness puts first the branches that keep a value as it was written.
func orderByExactness(branches []*node) (order []int) {
	rank := func(n *node) int {
		switch {
		case n.kind == atype.Enum:
			return 0
		case n.kind == atype.String:
			return 1
		case n.kind == atype.Int, n.kind == atype.Long, isDecimal(n):
			return 2
		case n.kind == atype.Double:
			return 3
		}
		return 4
	}
	for i := range branches {
		order = append(order, i)
	}
	slices.SortStableFunc(order, func(a, b int) int { return rank(branches[a]) - rank(branches[b]) })
	return order
}

// overlapInJSON reports whether the plain JSON of one branch might be read as another.
func overlapInJSON(branches []*node) bool {
	var taken string
	for _, n := range branches {
		for _, kind := range kindsInJSON(n) {
			if slices.Contains([]rune(taken), kind) {
				return true
			}
			taken += string(kind)
		}
	}
	return false
}

// kindsInJSON returns the first character of each kind of JSON that n takes, with 0 for a number.
func kindsInJSON(n *node) string {
	switch {
	case n.kind == atype.Null:
		return "n"
	case n.kind == atype.Boolean:
		return "t"
	case n.kind == atype.Array:
		return "["
	case n.kind == atype.Record, n.kind == atype.Map:
		return "{"
	case n.kind == atype.Float, n.kind == atype.Double, isDecimal(n), isInstant(n):
		return `0"`
	case n.kind == atype.Int, n.kind == atype.Long:
		return "0"
	}
	return `"`
}
