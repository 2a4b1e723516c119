package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/twmb/avro/atype"
)

// spareEmptyValues is how many values that take no bytes, such as nulls, a
// payload may hold beyond one for each of its bytes.
const spareEmptyValues = 1 << 16

var (
	errCutShort     = errors.New("the data ends before the value does")
	errTooManyEmpty = errors.New("the data claims too many values that take no bytes")
)

// checkBinary walks binary Avro without allocating. The library would make room
// for the items that an array claims before it found them missing, and it
// accepts strings that are not UTF-8, and bytes left over.
//
// A value that is on its way to JSON must also be finite.
func checkBinary(root *node, data []byte, forJSON bool) error {
	c := checker{rest: data, emptyLeft: len(data) + spareEmptyValues, forJSON: forJSON}
	if err := c.value(root, 0); err != nil {
		return err
	}
	if len(c.rest) > 0 {
		return fmt.Errorf("%d bytes are left over after the value, so another schema wrote it", len(c.rest))
	}
	return nil
}

type checker struct {
	rest      []byte
	emptyLeft int
	forJSON   bool
}

func (c *checker) value(n *node, depth int) (err error) {
	before := len(c.rest)
	switch n.kind {
	case atype.Int, atype.Long, atype.Enum:
		_, err = c.long()
	case atype.String:
		err = c.text()
	case atype.Bytes:
		_, err = c.sized()
	case atype.Boolean:
		_, err = c.take(1)
	case atype.Float:
		err = c.float(4)
	case atype.Double:
		err = c.float(8)
	case atype.Fixed:
		_, err = c.take(int64(n.def.Size))
	case atype.Union:
		err = c.union(n, depth)
	case atype.Record:
		err = c.record(n, depth+1)
	case atype.Array, atype.Map:
		err = c.blocks(n, depth+1)
	}
	if err == nil && len(c.rest) == before {
		if c.emptyLeft--; c.emptyLeft < 0 {
			return errTooManyEmpty
		}
	}
	return err
}

func (c *checker) union(n *node, depth int) error {
	branch, err := c.long()
	if err != nil {
		return err
	}
	if branch < 0 || branch >= int64(len(n.branches)) {
		return fmt.Errorf("the data picks branch %d of a union of %d", branch, len(n.branches))
	}
	return c.value(n.branches[branch], depth)
}

func (c *checker) record(n *node, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	for _, f := range n.fields {
		if err := c.value(f.node, depth); err != nil {
			return inField(f.Name, err)
		}
	}
	return nil
}

func (c *checker) blocks(n *node, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	for index := 0; ; {
		count, err := c.long()
		if err == nil && count < 0 { // The block's size in bytes follows.
			count = -count
			_, err = c.long()
		}
		if err != nil || count == 0 {
			return err
		}
		if count < 0 || count > int64(len(c.rest)+c.emptyLeft) {
			return fmt.Errorf("the data claims %d items, and has %d bytes left", uint64(count), len(c.rest))
		}
		for ; count > 0; count, index = count-1, index+1 {
			if n.kind == atype.Map {
				err = c.text()
			}
			if err == nil {
				err = c.value(n.element, depth)
			}
			if err != nil {
				return inItem(index, err)
			}
		}
	}
}

func (c *checker) long() (int64, error) {
	v, size := binary.Varint(c.rest)
	switch {
	case size == 0:
		return 0, errCutShort
	case size < 0:
		return 0, errors.New("a number has more than 64 bits")
	}
	c.rest = c.rest[size:]
	return v, nil
}

func (c *checker) float(size int64) error {
	bits, err := c.take(size)
	if err != nil || !c.forJSON {
		return err
	}
	value := float64(math.Float32frombits(binary.LittleEndian.Uint32(bits)))
	if size == 8 {
		value = math.Float64frombits(binary.LittleEndian.Uint64(bits))
	}
	// Avro's libraries spell these in different ways, and Google's emulator refuses ours.
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return fmt.Errorf("%v has no form in Avro's JSON: it needs a topic with the binary encoding", value)
	}
	return nil
}

func (c *checker) text() error {
	text, err := c.sized()
	if err == nil && !utf8.Valid(text) {
		return errors.New("the string is not UTF-8")
	}
	return err
}

func (c *checker) sized() ([]byte, error) {
	size, err := c.long()
	if err != nil {
		return nil, err
	}
	return c.take(size)
}

func (c *checker) take(size int64) (taken []byte, err error) {
	if size < 0 || size > int64(len(c.rest)) {
		return nil, fmt.Errorf("the value claims %d bytes, and the data has %d left", size, len(c.rest))
	}
	taken, c.rest = c.rest[:size], c.rest[size:]
	return taken, nil
}
