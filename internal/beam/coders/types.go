package coders

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/coder"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx/schema"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"

	"github.com/beampubsub/beampubsub/connector"
)

var (
	messageType = reflect.TypeFor[connector.Message]()
	anyType     = reflect.TypeFor[any]()
)

func init() {
	// Beam makes a schema of every registered struct, and one that it cannot
	// make fails every pipeline of the process. This schema is never used, since
	// Mend gives a struct that holds an any the field coder.
	schema.RegisterLogicalType(schema.ToLogicalType("beampubsub.any", anyType, reflect.TypeFor[struct{ BeampubsubJSON string }]()))
}

// Check returns one line, with the fix, if t cannot be the element of a PCollection.
func Check(t reflect.Type) error {
	var problem error
	if !hasCoder(t) && !t.Implements(reflect.TypeFor[decoded]()) {
		walk(t, t.String(), nil, func(part reflect.Type, path string, within []reflect.Type) bool {
			switch kind := part.Kind(); {
			case problem != nil, part == anyType && len(within) > 0:
			case slices.Contains(within, part):
				problem = fmt.Errorf("%s holds a %v inside a %[2]v, which Beam cannot describe: give %v a coder with beam.RegisterCoder, or make it a connector.Decoded[%[3]v]", path, part, t)
			case kind == reflect.Interface && hasSchemaProvider(part):
			case kind == reflect.Interface, kind == reflect.Func, kind == reflect.Chan:
				problem = fmt.Errorf("%s is a %v, which Beam cannot encode: use a concrete type, or give %v a coder with beam.RegisterCoder", path, part, t)
			default:
				return true
			}
			return false
		})
	}
	if problem != nil {
		return problem
	}
	if _, err := typex.CheckConcrete(t); err != nil {
		return fmt.Errorf("%v cannot be an element: %w", t, err)
	}
	return checkRegistered(t)
}

func hasSchemaProvider(iface reflect.Type) bool {
	_, err := coder.RowEncoderForStruct(reflect.StructOf([]reflect.StructField{{Name: "Field", Type: iface}}))
	return err == nil
}

// checkRegistered returns an error if workers need t to be registered and it is
// not. A plain struct passes, as in Beam: a worker gets its fields, without its
// name or its methods.
func checkRegistered(t reflect.Type) error {
	named := t
	for named.Name() == "" && (named.Kind() == reflect.Pointer || named.Kind() == reflect.Slice) {
		named = named.Elem()
	}
	if isRegistered(named) {
		return nil
	}
	needsName := isDecoded(named)
	walk(named, "", nil, func(part reflect.Type, _ string, within []reflect.Type) bool {
		if isRegistered(part) {
			return false
		}
		needsName = needsName || decodesItself(part) || slices.Contains(within, part)
		return !needsName
	})
	if !needsName {
		if _, err := graphx.EncodeType(t); err == nil {
			return nil
		}
	}
	if named.Name() == "" {
		return fmt.Errorf("Beam cannot describe %v, which has no name: declare `type Document %[1]v`, and register that in an init function with beam.RegisterType", named) //nolint:staticcheck // Beam is a name.
	}
	return fmt.Errorf("workers cannot find %v: call beam.RegisterType(reflect.TypeFor[%[1]v]()) in an init function", named)
}

func isRegistered(t reflect.Type) bool {
	key, _ := runtime.TypeKey(t)
	_, ok := runtime.LookupType(key)
	return ok
}

// Mend replaces the coders of a pipeline that would lose data. A type gets the
// field coder if Beam's row coder would refuse it or drop its private fields,
// and the loose coder in place of Beam's JSON. Mend returns an error if some
// step would encode a type that no coder can carry.
func Mend(steps []*graph.MultiEdge) error {
	for _, step := range steps {
		encoded := []*coder.Coder{step.AccumCoder}
		for _, c := range step.StateCoders {
			encoded = append(encoded, c)
		}
		for _, in := range step.Input {
			if in.Kind != graph.Main || step.Op != graph.ParDo && step.Op != graph.WindowInto || len(step.StateCoders) > 0 || step.RestrictionCoder != nil {
				encoded = append(encoded, in.From.Coder)
			}
		}
		for _, c := range encoded {
			if err := mend(c, true); err != nil {
				return err
			}
		}
		for _, out := range step.Output {
			if err := mend(out.To.Coder, false); err != nil {
				return err
			}
		}
	}
	return nil
}

func mend(c *coder.Coder, isEncoded bool) (err error) {
	if c == nil {
		return nil
	}
	for _, part := range c.Components {
		if err := mend(part, isEncoded); err != nil {
			return err
		}
	}
	t := c.T.Type()
	if c.Kind != coder.Row && (c.Kind != coder.Custom || hasCoder(t)) {
		return nil
	}
	needsFields, lost := examine(t)
	if lost != nil && isEncoded {
		return lost
	}
	var custom *coder.CustomCoder
	switch {
	case c.Kind == coder.Row && needsFields:
		custom, err = coder.NewCustomCoder("beampubsub.fields", t, encodeFields, decodeFields)
	case isBeamsJSON(c) && t.Kind() != reflect.Interface && jsonVerdictOn(t) == byValue:
		custom, err = coder.NewCustomCoder("beampubsub.loose", t, encodeLoose, decodeLoose)
	}
	if custom != nil {
		*c = *coder.CoderFrom(custom)
	}
	return err
}

func isBeamsJSON(c *coder.Coder) bool {
	return c.Kind == coder.Custom && c.Custom.Enc.Fn.Name() == beamsJSON
}

// CheckUnmended returns an error if c needs mending, for a step that encodes its
// elements itself, where [Mend] does not reach.
func CheckUnmended(c *coder.Coder) error {
	if c.Kind == coder.Iterable {
		return CheckUnmended(c.Components[0])
	}
	if c.Kind != coder.Row && !isBeamsJSON(c) {
		return nil
	}
	Schemas.Lock()
	defer Schemas.Unlock()
	t := c.T.Type()
	if needsFields, _ := examine(t); needsFields && (c.Kind == coder.Row || holdsAny(t)) {
		return fmt.Errorf("would change a %v: make each a connector.Decoded[%[1]v], or give that type a coder with beam.RegisterCoder", t)
	}
	return nil
}

func holdsAny(t reflect.Type) (holds bool) {
	walk(t, "", nil, func(part reflect.Type, _ string, within []reflect.Type) bool {
		holds = holds || part == anyType
		return !holds && !slices.Contains(within, part)
	})
	return holds
}

// examine reports whether t needs the field coder, and what even that would lose.
func examine(t reflect.Type) (needsFields bool, lost error) {
	walk(t, t.String(), nil, func(part reflect.Type, path string, within []reflect.Type) bool {
		switch {
		case slices.Contains(within, part), schemaCarries(part):
		case part == anyType:
			needsFields = true
		case part.Kind() == reflect.Struct && hasPrivateState(part) && decodesItself(part):
			if encodesItself(part) || hasCoder(part) {
				needsFields = true
			} else if lost == nil {
				lost = fmt.Errorf("%s would lose its private fields in a shuffle: give %v a MarshalJSON method, or %v a coder with beam.RegisterCoder", path, part, reflectx.SkipPtr(t))
			}
		default:
			return true
		}
		return false
	})
	return needsFields, lost
}

// schemaCarries is true of the types that the row coder has code of its own for.
func schemaCarries(t reflect.Type) bool {
	if t == timeType || t == messageType {
		return true
	}
	if t.Kind() != reflect.Struct || !hasPrivateState(t) || !decodesItself(t) {
		return false
	}
	// A user may have given Beam a schema provider for it, which makes it a logical type.
	described, err := schema.FromType(t)
	return err == nil && len(described.GetOptions()) > 0
}

// walk visits t and, while visit returns true, the types that it holds. within
// are the types that the visited one is inside of.
func walk(t reflect.Type, path string, within []reflect.Type, visit func(t reflect.Type, path string, within []reflect.Type) bool) {
	if !visit(t, path, within) {
		return
	}
	within = append(within, t)
	switch t.Kind() {
	case reflect.Struct:
		for _, f := range carriedFields(t) {
			walk(f.Type, path+"."+f.Name, within, visit)
		}
	case reflect.Map:
		walk(t.Key(), path, within, visit)
		fallthrough
	case reflect.Pointer, reflect.Slice, reflect.Array:
		walk(t.Elem(), path, within, visit)
	}
}

// carriedFields are a struct's exported fields, and those of the private structs that it embeds.
func carriedFields(t reflect.Type) (fields []reflect.StructField) {
	for f := range t.Fields() {
		switch {
		case f.IsExported():
			fields = append(fields, f)
		case f.Anonymous && f.Type.Kind() == reflect.Struct:
			for _, inner := range carriedFields(f.Type) {
				inner.Index = slices.Concat(f.Index, inner.Index)
				fields = append(fields, inner)
			}
		}
	}
	return fields
}

func hasPrivateState(t reflect.Type) bool {
	for f := range t.Fields() {
		if !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct || hasPrivateState(f.Type)) {
			return true
		}
	}
	return false
}

func decodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func encodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}
