package schema

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/avro/atype"
)

// convert returns the binary form by one revision of a value that another wrote.
// Unlike Avro's own resolution it drops nothing but defaults, and fails otherwise.
// Equal values come out as equal bytes.
func convert(data []byte, from, to *node) ([]byte, error) {
	converted, err := (&checked{data}).convert(nil, from, to)
	if err != nil {
		return nil, err
	}
	return converted, checkAndSort(to, converted)
}

func (c *checked) convert(dst []byte, from, to *node) (_ []byte, err error) {
	if from.kind == atype.Union {
		from = from.branches[c.long()]
	}
	if to.kind == atype.Union {
		branch := to.branchFor(from)
		if branch < 0 {
			return nil, fmt.Errorf("a %s is no %s", from.describe(), to.describe())
		}
		dst, to = binary.AppendVarint(dst, int64(branch)), to.branches[branch]
	}
	switch {
	case !areAlike(from, to):
		return nil, fmt.Errorf("a %s is no %s", from.describe(), to.describe())
	case from.kind == atype.Record:
		return c.convertRecord(dst, from, to)
	case from.kind == atype.Array, from.kind == atype.Map:
		return c.convertItems(dst, from, to)
	case from.kind == atype.Enum: // A symbol that is missing gives -1, which checkAndSort refuses.
		return binary.AppendVarint(dst, int64(slices.Index(to.def.Symbols, from.def.Symbols[c.long()]))), nil
	}
	return append(dst, c.skip(from)...), nil
}

func (c *checked) convertRecord(dst []byte, from, to *node) (_ []byte, err error) {
	values, kept := make([]checked, len(from.fields)), make([]bool, len(from.fields))
	for i, f := range from.fields {
		values[i].rest = c.skip(f.node)
	}
	for _, f := range to.fields {
		if i := from.placeOf(f.Name, f.Aliases); i >= 0 {
			dst, err = new(values[i]).convert(dst, from.fields[i].node, f.node)
			kept[i] = true
		} else {
			dst, err = f.appendDefault(dst)
		}
		if err != nil {
			return nil, inField(f.Name, err)
		}
	}
	for i, f := range from.fields {
		if !kept[i] && !f.isDefault(values[i].rest) {
			return nil, inField(f.Name, errors.New("it would be dropped"))
		}
	}
	return dst, nil
}

func (f field) isDefault(data []byte) bool {
	fallback, err := f.appendDefault(nil)
	if err == nil {
		data, err = convert(data, f.node, f.node)
	}
	return err == nil && bytes.Equal(data, fallback)
}

func (c *checked) convertItems(dst []byte, from, to *node) (_ []byte, err error) {
	var items []byte
	var count int64
	for range c.items {
		if count++; from.kind == atype.Map {
			items = appendSized(items, c.sized())
		}
		if items, err = c.convert(items, from.element, to.element); err != nil {
			return nil, err
		}
	}
	if count > 0 {
		dst = append(binary.AppendVarint(dst, count), items...)
	}
	return append(dst, 0), nil
}

// storedAs holds the kinds whose bytes are those of another.
var storedAs = map[string]string{atype.Int: atype.Long, atype.String: atype.Bytes}

// areAlike reports whether the same bytes mean the same in a and b, apart from
// the types and the symbols that they hold.
func areAlike(a, b *node) bool {
	switch {
	case a.def.Size != b.def.Size:
		return false
	case a.logical() == b.logical():
		return (a.kind == b.kind || storedAs[a.kind] == b.kind || storedAs[b.kind] == a.kind) && (!isDecimal(a) || a.def.Scale == b.def.Scale)
	}
	// If only one of the two has a logical type, that just names what the value
	// always meant. A decimal is the exception: it turns bytes into a number.
	return a.kind == b.kind && (a.logical() == "" || b.logical() == "") && !isDecimal(a) && !isDecimal(b)
}

// branchFor returns the branch of union n that stands for a type of another revision, or -1.
func (n *node) branchFor(other *node) int {
	if i := slices.IndexFunc(n.branches, func(b *node) bool { return b.tag() == other.tag() }); i >= 0 {
		return i
	}
	return slices.IndexFunc(n.branches, func(b *node) bool {
		return areAlike(b, other) && (b.name == "" || b.answersTo(other.name) || other.answersTo(b.name))
	})
}

// answersTo ignores namespaces, as Avro does when it matches names.
func (n *node) answersTo(name string) bool {
	same := func(own string) bool { return shortName(own) == shortName(name) }
	return same(n.name) || slices.ContainsFunc(n.def.Aliases, same)
}

// extends reports whether n differs from older only by new fields that have
// defaults, new last branches and symbols, and renames with aliases.
func (n *node) extends(older *node, seen map[[2]*node]bool) bool {
	if seen[[2]*node{n, older}] {
		return true
	}
	seen[[2]*node{n, older}] = true
	// Dropping a logical type does not count as extending, since a later revision
	// could add a different one.
	if !areAlike(n, older) || n.logical() == "" && older.logical() != "" {
		return false
	}
	switch n.kind {
	case atype.Record:
		next := 0
		for _, f := range n.fields {
			if at := older.placeOf(f.Name, f.Aliases); at == next && f.node.extends(older.fields[at].node, seen) {
				next++
			} else if at >= 0 || !f.HasDefault {
				return false
			}
		}
		return next == len(older.fields)
	case atype.Union:
		for i, branch := range older.branches {
			if n.branchFor(branch) != i || !n.branches[i].extends(branch, seen) {
				return false
			}
		}
	case atype.Array, atype.Map:
		return n.element.extends(older.element, seen)
	case atype.Enum:
		return slices.Equal(n.def.Symbols[:min(len(n.def.Symbols), len(older.def.Symbols))], older.def.Symbols)
	}
	return true
}
