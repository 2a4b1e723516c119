package coders

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/coder"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
)

// Schemas must be held by code that makes Beam schemas, since Beam adds them to
// its registry without a lock.
var Schemas sync.Mutex

// A Use says how the values of a coder are stored.
type Use struct {
	// Unmended values are written by a coder that [Mend] does not reach.
	Unmended bool
	// AsKey values are compared by their bytes, so even the order of JSON's fields counts.
	AsKey bool
}

// Describe spells out what the bytes that c writes mean. If that depends on
// code, or on what an interface holds, doubt says so.
//
// Named jobs store both, so their wording must not change.
func Describe(c *coder.Coder, use Use) (text, doubt string) {
	Schemas.Lock()
	defer Schemas.Unlock()
	d := describer{asKey: use.AsKey}
	text = d.coder(c, !use.Unmended)
	return text, d.doubt
}

// A format is a way to write structs.
type format string

const (
	rowFormat   format = "row"    // Beam's row coder, by position
	fieldFormat format = "fields" // the field coder, by position
	jsonFormat  format = "json"   // by name
)

type describer struct {
	asKey bool
	// doubt is the first reason found why the description may not tell all.
	doubt string
	// within are the types that enclose the one being described.
	within []visit
}

type visit struct {
	t reflect.Type
	f format
}

func (d *describer) unknown(t reflect.Type, because string) string {
	d.doubt = cmp.Or(d.doubt, fmt.Sprintf("%v %s", t, because))
	return t.String()
}

func (d *describer) coder(c *coder.Coder, mended bool) string {
	switch t := c.T.Type(); {
	case len(c.Components) > 0:
		var parts []string
		for _, part := range c.Components {
			parts = append(parts, d.coder(part, mended))
		}
		if c.Kind == coder.Iterable {
			return "[]" + parts[0]
		}
		return fmt.Sprintf("%s<%s>", c.Kind, strings.Join(parts, ", "))
	case c.Kind == coder.Custom:
		return d.custom(c.Custom)
	case c.Kind == coder.Row:
		if needsFields, _ := examine(t); needsFields && mended {
			return d.value(t, fieldFormat)
		}
		return d.value(t, rowFormat)
	default:
		return t.String()
	}
}

const (
	beamPath  = "github.com/apache/beam/sdks/v2/go/pkg/beam"
	beamsJSON = beamPath + ".jsonEnc"
)

// custom describes a custom coder. It goes by the encoding function, since a
// user may register another coder for any type.
func (d *describer) custom(c *coder.CustomCoder) string {
	switch t, encoder := c.Type, c.Enc.Fn.Name(); {
	case t.Kind() == reflect.Interface:
		return d.unknown(t, "is an interface")
	case encoder == reflectx.FunctionName(encodeFields):
		return d.value(t, fieldFormat)
	case encoder == beamsJSON:
		return "JSON of " + d.value(t, jsonFormat)
	case encoder == beamPath+".protoEnc":
		// The message's fields are left out, since a protobuf may safely gain one.
		return "protobuf " + fullName(reflectx.SkipPtr(t))
	case strings.HasPrefix(encoder, "batch.encShardedKey["):
		return "sharded " + d.element(t.Field(0).Type)
	case hasSettledFormat(encoder):
		return t.String()
	default:
		return d.unknown(t, "has a coder of its own")
	}
}

// element describes t as beam.NewElementEncoder writes it.
func (d *describer) element(t reflect.Type) string {
	switch custom := coder.LookupCustomCoder(t); {
	case custom != nil:
		return d.custom(custom)
	case t.Kind() == reflect.Slice:
		return "[]" + d.element(t.Elem())
	case reflectx.SkipPtr(t).Kind() == reflect.Struct:
		return d.value(t, rowFormat)
	default:
		return d.value(t, jsonFormat)
	}
}

func (d *describer) value(t reflect.Type, f format) string {
	if f == fieldFormat && wayOf(t) == loosely {
		f = jsonFormat
	}
	if text, ok := d.whole(t, f); ok {
		return text
	}
	if i := slices.Index(d.within, visit{t, f}); i >= 0 {
		return fmt.Sprintf("itself from %d up", len(d.within)-i)
	}
	d.within = append(d.within, visit{t, f})
	defer func() { d.within = d.within[:len(d.within)-1] }()

	switch t.Kind() {
	case reflect.Struct:
		return string(f) + "{" + strings.Join(d.fields(t, f), "; ") + "}"
	case reflect.Pointer:
		return "*" + d.value(t.Elem(), f)
	case reflect.Slice:
		return "[]" + d.value(t.Elem(), f)
	case reflect.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), d.value(t.Elem(), f))
	case reflect.Map:
		return "map[" + d.value(t.Key(), f) + "]" + d.value(t.Elem(), f)
	default:
		return t.Kind().String()
	}
}

// whole describes a type that f does not take apart.
func (d *describer) whole(t reflect.Type, f format) (text string, ok bool) {
	switch {
	case t.Kind() == reflect.Interface:
		return d.unknown(t, "is an interface"), true
	case f == fieldFormat && wayOf(t) == byItsCoder:
		return d.custom(coder.LookupCustomCoder(t)), true
	case t == messageType, f == rowFormat && hasSettledRow(t), f == jsonFormat && t == reflect.TypeFor[json.Number]():
		return t.String(), true
	case f == rowFormat && hasRowProvider(t) && !isGenerated(reflect.PointerTo(t)):
		return d.unknown(t, "has a schema provider"), true
	case f != jsonFormat || !encodesItself(t) && !decodesItself(t):
		return "", false
	case hasSettledJSON(t):
		return fullName(t), true
	default:
		return d.unknown(t, "has methods of its own for JSON or text"), true
	}
}

func (d *describer) fields(t reflect.Type, f format) (parts []string) {
	switch f {
	case fieldFormat:
		for _, field := range carriedFields(t) {
			parts = append(parts, pathTo(t, field.Index)+" "+d.value(field.Type, f))
		}
	case rowFormat:
		for field := range t.Fields() {
			if field.IsExported() || embedsStruct(field) {
				parts = append(parts, field.Name+" "+d.value(field.Type, f))
			} else if !isStandard(t) {
				parts = append(parts, "_") // A row counts a private field, and marks it if it is nil.
			}
		}
	case jsonFormat:
		fields := slices.Collect(t.Fields())
		if !d.asKey {
			slices.SortFunc(fields, func(a, b reflect.StructField) int { return cmp.Compare(a.Name, b.Name) })
		}
		for _, field := range fields {
			if field.IsExported() || embedsStruct(field) {
				parts = append(parts, d.jsonName(field)+" "+d.value(field.Type, f))
			}
		}
	}
	return parts
}

// jsonName describes a field by its JSON name and by its Go name, since two
// fields may swap their tags.
func (d *describer) jsonName(field reflect.StructField) string {
	tag := strings.Split(field.Tag.Get("json"), ",")
	name, options := tag[0], tag[1:]
	if !d.asKey {
		options = slices.DeleteFunc(options, func(option string) bool { return option == "omitempty" || option == "omitzero" })
	}
	if name == "" && embedsStruct(field) {
		return field.Name + " embedded"
	}
	return fmt.Sprintf("%s as %q", field.Name, strings.Join(slices.Insert(options, 0, cmp.Or(name, field.Name)), ","))
}

func embedsStruct(field reflect.StructField) bool {
	return field.Anonymous && reflectx.SkipPtr(field.Type).Kind() == reflect.Struct
}

// pathTo returns a field's dotted path, which tells apart fields of the same
// name in two embedded structs.
func pathTo(t reflect.Type, index []int) string {
	var names []string
	for i := range index {
		names = append(names, t.FieldByIndex(index[:i+1]).Name)
	}
	return strings.Join(names, ".")
}

func fullName(t reflect.Type) string { return t.PkgPath() + "." + t.Name() }
