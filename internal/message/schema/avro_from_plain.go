package schema

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/avro/atype"

	"github.com/beampubsub/beampubsub/connector"
)

// triesPerByte bounds the search for the branches of nested unions.
const triesPerByte = 64

var (
	errAmbiguous = errors.New("too many branches of its unions had to be tried")
	bareOffset   = regexp.MustCompile(`([+-]\d\d)(\d\d)$`)
)

// fromPlain does not use the library's reader of JSON, which takes the first
// branch of a union that will do, even if digits are lost, and reads null as NaN.
func (a *avroSchema) fromPlain(plain []byte, e connector.Encoding) ([]byte, error) {
	parsed, err := parsePlain(plain)
	if err != nil {
		return nil, err
	}
	r := plainReader{triesLeft: triesPerByte * (len(plain) + 1024)}
	value, err := r.value(a.root, parsed, 0)
	if err != nil {
		return nil, err
	}
	return a.encode(value, e)
}

// plainReader turns what encoding/json parsed into what the library encodes,
// with the branch of each union chosen.
type plainReader struct{ triesLeft int }

func (r *plainReader) value(n *node, parsed any, depth int) (any, error) {
	if r.triesLeft--; r.triesLeft < 0 {
		return nil, errAmbiguous
	}
	object, isObject := parsed.(map[string]any)
	array, isArray := parsed.([]any)
	switch {
	case (isObject || isArray) && depth >= maxDepth:
		return nil, errTooDeep
	case n.kind == atype.Union:
		return r.union(n, parsed, depth)
	case n.kind == atype.Record && isObject:
		return r.record(n, object, depth+1)
	case n.kind == atype.Map && isObject:
		return r.entries(n, object, depth+1)
	case n.kind == atype.Array && isArray:
		return r.items(n, array, depth+1)
	}
	return plainLeaf(n, parsed)
}

func (r *plainReader) record(n *node, object map[string]any, depth int) (any, error) {
	record := make(map[string]any, len(object))
	var missing error
	for _, f := range n.fields {
		parsed, given := object[f.Name]
		if !given {
			if missing == nil && !f.HasDefault {
				missing = inField(f.Name, errors.New("it is missing, and has no default"))
			}
			continue
		}
		value, err := r.value(f.node, parsed, depth)
		if err != nil {
			return nil, inField(f.Name, err)
		}
		record[f.Name] = value
	}
	if len(record) < len(object) {
		for _, name := range slices.Sorted(maps.Keys(object)) {
			if _, known := record[name]; !known {
				return nil, inField(fmt.Sprintf("%.60q", name), fmt.Errorf("the schema's %s has no such field", n.name))
			}
		}
	}
	return record, missing
}

func (r *plainReader) entries(n *node, object map[string]any, depth int) (_ any, err error) {
	entries := make(map[string]any, len(object))
	for key, parsed := range object {
		if entries[key], err = r.value(n.element, parsed, depth); err != nil {
			return nil, inEntry(key, err)
		}
	}
	return entries, nil
}

func (r *plainReader) items(n *node, array []any, depth int) (_ any, err error) {
	items := make([]any, len(array))
	for i, parsed := range array {
		if items[i], err = r.value(n.element, parsed, depth); err != nil {
			return nil, inItem(i, err)
		}
	}
	return items, nil
}

func (r *plainReader) union(n *node, parsed any, depth int) (any, error) {
	var nearest error
	for _, branch := range slices.SortedStableFunc(slices.Values(n.branches), byExactness) {
		value, err := r.value(branch, parsed, depth)
		switch _, wrongType := errors.AsType[*typeError](err); {
		case err == nil && branch.kind == atype.Null:
			return nil, nil
		case err == nil:
			return map[string]any{branch.tag(): value}, nil
		case errors.Is(err, errAmbiguous), errors.Is(err, errTooDeep):
			return nil, err
		case wrongType && depthOf(err) == 0:
		case nearest == nil || depthOf(err) > depthOf(nearest):
			nearest = err
		}
	}
	return nil, cmp.Or[error](nearest, &typeError{n, parsed})
}

// byExactness puts first the branches that keep a value as it was written.
func byExactness(a, b *node) int {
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
	return rank(a) - rank(b)
}

func isDecimal(n *node) bool { return n.logical() == atype.Decimal || n.logical() == atype.BigDecimal }

func isFixedUUID(n *node) bool { return n.kind == atype.Fixed && n.logical() == atype.UUID }

func plainLeaf(n *node, parsed any) (value any, err error) {
	number, isNumber := parsed.(json.Number)
	text, isText := parsed.(string)
	_, isBool := parsed.(bool)
	isFloat := n.kind == atype.Float || n.kind == atype.Double
	switch {
	case n.kind == atype.Null && parsed == nil, n.kind == atype.Boolean && isBool, n.kind == atype.String && isText:
		return parsed, nil
	case isFloat && isNumber:
		return plainFloat(n, string(number))
	case isFloat && (text == "NaN" || text == "Infinity" || text == "-Infinity"):
		return plainFloat(n, text)
	case isNumber && (n.kind == atype.Int || n.kind == atype.Long || isDecimal(n)):
		value = number
	case isText && isInstant(n):
		// As databases and strftime write it: a space for the T, or an offset with no colon.
		value = bareOffset.ReplaceAllString(strings.Replace(text, " ", "T", 1), "$1:$2")
	case isText && (n.kind == atype.Enum || isDecimal(n) || isFixedUUID(n)):
		value = text
	case isText && (n.kind == atype.Bytes || n.kind == atype.Fixed):
		if value, err = codePoints(text); err != nil {
			return nil, err
		}
	default:
		return nil, &typeError{n, parsed}
	}
	// Only the library knows whether it is in range, one of the symbols, or a date.
	codec, err := n.leaf()
	if err == nil {
		_, err = codec.Encode(value)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is no %s", describe(parsed), n.describe())
	}
	return value, nil
}

func isInstant(n *node) bool {
	return n.logical() == atype.Date || strings.Contains(n.logical(), "timestamp")
}

func plainFloat(n *node, text string) (any, error) {
	bits := 64
	if n.kind == atype.Float {
		bits = 32
	}
	value, err := strconv.ParseFloat(text, bits)
	if err != nil {
		return nil, fmt.Errorf("%.60s is too large for a %s", text, n.kind)
	}
	return value, nil
}

// codePoints reads bytes as Avro's JSON has them, one character each.
func codePoints(text string) ([]byte, error) {
	data := make([]byte, 0, len(text))
	for _, r := range text {
		if r > math.MaxUint8 {
			return nil, fmt.Errorf(`%q is no byte: write each byte as one character, from \u0000 to \u00ff`, r)
		}
		data = append(data, byte(r))
	}
	return data, nil
}

// typeError is a JSON value of another type than the schema wants.
type typeError struct {
	want *node
	got  any
}

func (e *typeError) Error() string {
	return fmt.Sprintf("want %s, got %s", e.want.describe(), describe(e.got))
}

func describe(parsed any) string {
	switch parsed := parsed.(type) {
	case nil:
		return "null"
	case map[string]any:
		return "an object"
	case []any:
		return "an array"
	case string:
		return fmt.Sprintf("%.60q", parsed)
	}
	return fmt.Sprintf("%.60v", parsed)
}

func (n *node) describe() string {
	switch {
	case n.kind == atype.Union:
		names := make([]string, len(n.branches))
		for i, branch := range n.branches {
			names[i] = branch.describe()
		}
		return strings.Join(names, " or ")
	case n.logical() == atype.Decimal:
		return fmt.Sprintf("decimal of %d digits, %d after the point", n.def.Precision, n.def.Scale)
	case isInstant(n):
		return n.logical() + " (a whole number, or RFC 3339 text)"
	case n.logical() != "":
		return n.logical()
	case n.kind == atype.Enum:
		return fmt.Sprintf("%s (%.200s)", n.name, strings.Join(n.def.Symbols, ", "))
	case n.kind == atype.Fixed:
		return fmt.Sprintf("%s (%d bytes)", n.name, n.def.Size)
	}
	return n.tag()
}
