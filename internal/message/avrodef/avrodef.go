// Package avrodef parses the Avro definitions that Pub/Sub accepts. Google's
// emulator judges by Apache's Java library, which ignores some faults that our
// Go library refuses, so those are taken out first.
package avrodef

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"
)

// AnyNames must be given to every later parse of a part of a schema. Parse has
// checked its names, and a namespace may be any text.
var AnyNames = avro.WithLaxNames(func(string) error { return nil })

var stringOrComment = regexp.MustCompile(`(?s)("(?:[^"\\]|\\.)*")|/\*.*?\*/|//[^\n]*`)

func withoutComments(definition string) string {
	return strings.TrimSpace(stringOrComment.ReplaceAllString(definition, "$1"))
}

// Is reports whether a definition opens as Avro's does, and not as a .proto file.
func Is(definition string) bool {
	return strings.IndexAny(withoutComments(definition), `{["`) == 0
}

// Parse parses a definition. As Java does, it ignores a logical type, an alias
// or a default that cannot be right.
func Parse(definition string) (*avro.Schema, error) {
	decoder := json.NewDecoder(strings.NewReader(withoutComments(definition)))
	decoder.UseNumber()
	var d document
	if err := decoder.Decode(&d.root); err != nil {
		return nil, fmt.Errorf("its JSON is broken: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows its JSON")
	}
	if d.visit(d.root); d.badName != nil {
		return nil, d.badName
	}
	if parsed, err := d.parse(); err == nil {
		return parsed, nil
	}
	set(d.doubts, false)
	if _, err := d.parse(); err != nil {
		return nil, err
	}
	d.restoreSound(d.doubts)
	return d.parse()
}

type (
	object = map[string]any

	document struct {
		root    any
		doubts  []doubt // Inner ones first, since an outer default may rest on them.
		badName error
	}

	// A doubt is some attributes of an object that the library may refuse. They
	// are kept or removed together.
	doubt struct{ in, attributes object }
)

func (d *document) parse() (*avro.Schema, error) {
	text, err := json.Marshal(d.root)
	if err != nil {
		return nil, err
	}
	return avro.Parse(string(text), AnyNames)
}

// restoreSound puts back those of the doubted attributes that the library takes.
func (d *document) restoreSound(doubts []doubt) {
	set(doubts, true)
	if _, err := d.parse(); err == nil {
		return
	}
	if set(doubts, false); len(doubts) > 1 {
		d.restoreSound(doubts[:len(doubts)/2])
		d.restoreSound(doubts[len(doubts)/2:])
	}
}

func set(doubts []doubt, present bool) {
	for _, d := range doubts {
		for key, value := range d.attributes {
			if delete(d.in, key); present {
				d.in[key] = value
			}
		}
	}
}

func (d *document) visit(def any) {
	for _, branch := range itemsOf(def) {
		d.visit(branch)
	}
	o, _ := def.(object)
	switch o["type"] {
	case atype.Array:
		d.visit(o["items"])
	case atype.Map:
		d.visit(o["values"])
	case atype.Record, atype.Error, atype.Enum, atype.Fixed:
		d.visitNamed(o)
	}
	d.doubt(o, "logicalType", "precision", "scale")
}

func (d *document) visitNamed(o object) {
	if name, ok := o["name"].(string); ok {
		d.checkName(name[strings.LastIndexByte(name, '.')+1:])
	}
	if _, ok := o["namespace"].(string); !ok {
		delete(o, "namespace")
	}
	switch o["type"] {
	case atype.Enum:
		for _, symbol := range itemsOf(o["symbols"]) {
			d.checkName(symbol)
		}
		if _, ok := o["default"].(string); !ok {
			delete(o, "default")
		}
	case atype.Record, atype.Error:
		for _, f := range itemsOf(o["fields"]) {
			if field, ok := f.(object); ok {
				d.visitField(field)
			}
		}
	}
}

// checkedInFull are the types whose defaults Java checks as strictly as our
// library does. Of the default of an enum, a fixed or bytes, however nested,
// Java asks only that it is a string.
var checkedInFull = []string{atype.Null, atype.Boolean, atype.Int, atype.Long, atype.Float, atype.Double, atype.String}

func (d *document) visitField(field object) {
	d.checkName(field["name"])
	d.visit(field["type"])
	if order, ok := field["order"].(string); ok {
		field["order"] = strings.ToLower(order)
	}
	d.doubt(field, "logicalType", "precision", "scale")
	if itemsOf(field["aliases"]) != nil {
		d.doubt(field, "aliases")
	}
	kind, _ := field["type"].(string)
	if text, _ := json.Marshal(field["default"]); strings.ContainsAny(string(text), `"{`) && !slices.Contains(checkedInFull, kind) {
		d.doubt(field, "default")
	}
}

func (d *document) doubt(o object, keys ...string) {
	attributes := object{}
	for _, key := range keys {
		if value, ok := o[key]; ok {
			attributes[key] = value
		}
	}
	if len(attributes) > 0 {
		d.doubts = append(d.doubts, doubt{o, attributes})
	}
}

func (d *document) checkName(name any) {
	if text, ok := name.(string); ok {
		if err := avro.JavaNaming(text); err != nil {
			d.badName = cmp.Or(d.badName, fmt.Errorf("invalid name %.100q: %w", text, err))
		}
	}
}

func itemsOf(value any) []any {
	items, _ := value.([]any)
	return items
}
