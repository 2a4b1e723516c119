package validator

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// checkJSON checks Avro's JSON encoding. The Avro library's decoder is no judge
// of it, because it also takes bare unions and fills in missing fields.
func (t *avroType) checkJSON(payload []byte) error {
	// This bounds the nesting too, and so the walk's recursion.
	if !json.Valid(payload) || !utf8.Valid(payload) {
		return errors.New("it is not one JSON value in UTF-8")
	}
	w := jsonWalk{decoder: json.NewDecoder(bytes.NewReader(payload))}
	w.decoder.UseNumber()
	err := w.value(t)
	if err != nil && len(w.path) > 0 {
		return fmt.Errorf("field %.200q: %w", strings.Join(w.path, "."), err)
	}
	return err
}

// jsonWalk reads well-formed JSON along a schema.
type jsonWalk struct {
	decoder *json.Decoder
	path    []string // The record fields that lead to the current value.
}

func (w *jsonWalk) value(t *avroType) error {
	token, err := w.decoder.Token()
	if err != nil {
		return err
	}
	switch {
	case t.kind == "union":
		return w.union(t, token)
	case (t.kind == "record" || t.kind == "error") && token == json.Delim('{'):
		return w.record(t)
	case t.kind == "map" && token == json.Delim('{'):
		return w.object(func(string) error { return w.value(t.element) })
	case t.kind == "array" && token == json.Delim('['):
		return w.untilEnd(func() error { return w.value(t.element) })
	case t.holds(token):
		return nil
	}
	return fmt.Errorf("%.40q is not a valid %s", fmt.Sprint(token), t.tag)
}

func (w *jsonWalk) union(t *avroType, first json.Token) error {
	if first == nil && t.members["null"] != nil {
		return nil
	}
	untagged := func() error {
		return fmt.Errorf("a union's value must be an object with one key out of %q", slices.Sorted(maps.Keys(t.members)))
	}
	if first != json.Delim('{') || !w.decoder.More() {
		return untagged()
	}
	keys := 0
	return w.object(func(tag string) error {
		if keys++; keys > 1 || t.members[tag] == nil {
			return untagged()
		}
		return w.value(t.members[tag])
	})
}

// record passes over unknown fields, and wants even those that have a default,
// as Google's emulator does.
func (w *jsonWalk) record(t *avroType) error {
	missing := maps.Clone(t.members)
	err := w.object(func(name string) error {
		field, known := t.members[name]
		if !known {
			return w.decoder.Decode(new(json.RawMessage))
		}
		delete(missing, name)
		w.path = append(w.path, name)
		if err := w.value(field); err != nil {
			return err
		}
		w.path = w.path[:len(w.path)-1]
		return nil
	})
	if err == nil && len(missing) > 0 {
		w.path = append(w.path, slices.Min(slices.Collect(maps.Keys(missing))))
		return errors.New("it is missing")
	}
	return err
}

func (w *jsonWalk) object(readValue func(key string) error) error {
	return w.untilEnd(func() error {
		key, err := w.decoder.Token()
		if err != nil {
			return err
		}
		return readValue(key.(string))
	})
}

// untilEnd reads the rest of an open array or object.
func (w *jsonWalk) untilEnd(readOne func() error) error {
	for w.decoder.More() {
		if err := readOne(); err != nil {
			return err
		}
	}
	_, err := w.decoder.Token()
	return err
}

// holds reports whether a scalar is a value of t.
func (t *avroType) holds(token json.Token) bool {
	switch value := token.(type) {
	case nil:
		return t.kind == "null"
	case bool:
		return t.kind == "boolean"
	case json.Number:
		return t.kind == "float" || t.kind == "double" || t.kind == "int" && isInteger(value, 32) || t.kind == "long" && isInteger(value, 64)
	case string:
		if t.kind == "bytes" || t.kind == "fixed" { // Each code point is one byte.
			return !strings.ContainsFunc(value, func(r rune) bool { return r > math.MaxUint8 }) &&
				(t.kind == "bytes" || utf8.RuneCountInString(value) == t.size)
		}
		return t.kind == "string" || t.symbols[value]
	}
	return false
}

// isInteger also takes a whole number that is written as 1.0 or 1e2.
func isInteger(number json.Number, bits int) bool {
	if !strings.ContainsAny(number.String(), ".eE") {
		_, err := strconv.ParseInt(number.String(), 10, bits)
		return err == nil
	}
	f, err := number.Float64()
	limit := math.Ldexp(1, bits-1)
	return err == nil && f == math.Trunc(f) && f >= -limit && f < limit
}
