package schema

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"
)

// The JSON of the types that hold no other.

var (
	bareOffset = regexp.MustCompile(`([+-]\d\d)(\d\d)$`)
	bytesCodec = avro.MustParse(`"bytes"`)
	// usualNaN has the bits that Java and Python write for NaN. Go's math.NaN has
	// others.
	usualNaN = math.Float64frombits(0x7ff8 << 48)
)

func isDecimal(n *node) bool { return n.logical() == atype.Decimal || n.logical() == atype.BigDecimal }

func isFixedUUID(n *node) bool { return n.kind == atype.Fixed && n.logical() == atype.UUID }

func isInstant(n *node) bool {
	return n.logical() == atype.Date || strings.Contains(n.logical(), "timestamp")
}

func appendBinaryLeaf(dst []byte, n *node, v *jsonValue, d dialect) (_ []byte, err error) {
	isNumber, isText, isPlain := v.kind == '0', v.kind == '"', d == plainJSON
	var value any
	switch isFloat := n.kind == atype.Float || n.kind == atype.Double; {
	case n.kind == atype.Null && v.kind == 'n':
		return dst, nil
	case n.kind == atype.String && isText:
		return appendSized(dst, v.text), nil
	case n.kind == atype.Boolean && (v.kind == 't' || v.kind == 'f'):
		value = v.kind == 't'
	case isFloat && (isNumber || v.text == "NaN" || v.text == "Infinity" || v.text == "-Infinity"):
		value, err = parseFloat(n, v.text)
	case isNumber && (n.kind == atype.Int || n.kind == atype.Long || isPlain && isDecimal(n)):
		value = json.Number(v.text)
	case isText && isInstant(n):
		// As databases and strftime write it: a space for the T, or an offset with no colon.
		value = bareOffset.ReplaceAllString(strings.Replace(v.text, " ", "T", 1), "$1:$2")
	case isText && (n.kind == atype.Enum || isPlain && (isDecimal(n) || isFixedUUID(n))):
		value = v.text
	case isText && (n.kind == atype.Bytes || n.kind == atype.Fixed):
		value, err = codePoints(v.text)
	default:
		err = &typeError{n, v}
	}
	if err != nil {
		return nil, err
	}
	// Only the library knows whether the value is in range, one of the symbols,
	// or a date.
	if dst, err = n.appendEncoded(dst, value); err != nil {
		return nil, fmt.Errorf("%s is no %s", v.describe(), n.describe())
	}
	return dst, nil
}

func parseFloat(n *node, text string) (float64, error) {
	bits := 64
	if n.kind == atype.Float {
		bits = 32
	}
	switch value, err := strconv.ParseFloat(text, bits); {
	case err != nil:
		return 0, fmt.Errorf("%.60s is too large for a %s", text, n.kind)
	case math.IsNaN(value):
		return usualNaN, nil
	default:
		return value, nil
	}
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

// leaf writes a value that holds no other. A number is written as it is stored,
// whatever its logical type.
func (w *jsonWriter) leaf(dst []byte, n *node) ([]byte, error) {
	switch {
	case n.kind == atype.Null:
		return append(dst, "null"...), nil
	case n.kind == atype.Boolean:
		return strconv.AppendBool(dst, w.take(1)[0] == 1), nil
	case n.kind == atype.Int, n.kind == atype.Long:
		return strconv.AppendInt(dst, w.long(), 10), nil
	case n.kind == atype.Enum:
		return appendString(dst, n.def.Symbols[w.long()]), nil
	case n.kind == atype.String:
		return appendString(dst, w.sized()), nil
	case n.kind == atype.Float:
		return w.float(dst, n, float64(math.Float32frombits(binary.LittleEndian.Uint32(w.take(4)))))
	case n.kind == atype.Double:
		return w.float(dst, n, math.Float64frombits(binary.LittleEndian.Uint64(w.take(8))))
	case w.dialect == plainJSON && isDecimal(n):
		return w.decimal(dst, n)
	case w.dialect == plainJSON && isFixedUUID(n):
		id := w.take(16)
		return fmt.Appendf(dst, `"%x-%x-%x-%x-%x"`, id[:4], id[4:6], id[6:8], id[8:10], id[10:]), nil
	case n.kind == atype.Fixed:
		return bytesCodec.AppendEncodeJSON(dst, w.take(n.def.Size))
	}
	return bytesCodec.AppendEncodeJSON(dst, w.sized())
}

func (w *jsonWriter) float(dst []byte, n *node, value float64) ([]byte, error) {
	// Avro's libraries spell NaN and the infinities in different ways, and
	// Google's emulator refuses our library's way.
	if w.dialect == avroJSON && (math.IsNaN(value) || math.IsInf(value, 0)) {
		return nil, fmt.Errorf("%v has no form in Avro's JSON: it needs a topic with the binary encoding", value)
	}
	codec, err := n.codec()
	if err != nil {
		return nil, err
	}
	return codec.AppendEncodeJSON(dst, value)
}

func (w *jsonWriter) decimal(dst []byte, n *node) ([]byte, error) {
	var value *big.Rat
	codec, err := n.codec()
	if err == nil {
		_, err = codec.Decode(w.skip(n), &value)
	}
	if err != nil {
		return nil, withoutPrefix(err)
	}
	digits, _ := value.FloatPrec()
	text := value.FloatString(max(digits, n.def.Scale))
	if _, err := codec.Encode(value); err != nil {
		w.lose(fmt.Errorf("%.60s is no %s", text, n.describe()))
	}
	return append(dst, text...), nil
}

// typeError is a JSON value of another type than the schema wants.
type typeError struct {
	want *node
	got  *jsonValue
}

func (e *typeError) Error() string {
	return fmt.Sprintf("want %s, got %s", e.want.describe(), e.got.describe())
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
