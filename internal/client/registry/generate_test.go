package registry_test

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strings"
	"time"
)

// shape is an Avro type, a Go type for it, and a source of values.
type shape struct {
	avro   string
	typ    reflect.Type
	random func() any
	// fallback is a default for a field of this type, or empty.
	fallback string
}

// generator makes schemas and values from a seed.
type generator struct {
	*rand.Rand
	names int
}

func leaf[T any](avro, fallback string, random func() T) shape {
	return shape{avro, reflect.TypeFor[T](), func() any { return random() }, fallback}
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) name() string {
	g.names++
	return fmt.Sprintf("%sT%d", pick(g, "", "shop.", "a.b."), g.names)
}

func (g *generator) text() string {
	var text strings.Builder
	for range g.IntN(5) {
		text.WriteString(pick(g, "a", "é", "😀", `"`, `\`, "\x00", "\n", "\u2028", "<", "null", "\x7f"))
	}
	return text.String()
}

func (g *generator) bytes(n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(g.Uint32())
	}
	return data
}

func (g *generator) long() int64 { return pick(g, 0, -1, math.MinInt64, math.MaxInt64, g.Int64()) }

func (g *generator) double() float64 {
	return pick(g, 0, 3, 1e21, 1e-7, math.MaxFloat64, math.SmallestNonzeroFloat64, g.NormFloat64())
}

func (g *generator) decimal() *big.Rat { return big.NewRat(g.Int64N(2e9-2)-1e9+1, 100) }

func (g *generator) leaf() shape {
	logical := func(under, name string) string { return fmt.Sprintf(`{"type":%q,"logicalType":%q}`, under, name) }
	return pick(g,
		leaf(`"boolean"`, `true`, func() bool { return g.IntN(2) == 0 }),
		leaf(`"int"`, `-7`, func() int32 { return int32(g.Uint32()) }),
		leaf(`"long"`, `9007199254740993`, g.long),
		leaf(`"float"`, `1.5`, func() float32 { return pick(g, 2, math.MaxFloat32, float32(g.NormFloat64())) }),
		leaf(`"double"`, `2.5`, g.double),
		leaf(`"string"`, `"é"`, g.text),
		leaf(`"bytes"`, `"\u00ff"`, func() []byte { return g.bytes(1 + g.IntN(6)) }),
		leaf(fmt.Sprintf(`{"type":"fixed","name":%q,"size":3}`, g.name()), `"abc"`, func() [3]byte { return [3]byte(g.bytes(3)) }),
		leaf(fmt.Sprintf(`{"type":"enum","name":%q,"symbols":["A","B","C"]}`, g.name()), `"B"`, func() string { return pick(g, "A", "B", "C") }),
		leaf(logical("long", "timestamp-millis"), `1000`, func() time.Time { return time.UnixMilli(g.Int64N(4e12) - 1e12) }),
		leaf(logical("long", "timestamp-micros"), `1000`, func() time.Time { return time.UnixMicro(g.Int64N(4e15)) }),
		leaf(logical("int", "date"), `3`, func() time.Time { return time.Unix(86400*(g.Int64N(40_000)-10_000), 0) }),
		leaf(logical("int", "time-millis"), `5`, func() time.Duration { return time.Duration(g.IntN(86_400_000)) * time.Millisecond }),
		leaf(logical("long", "time-micros"), `5`, func() time.Duration { return time.Duration(g.Int64N(86_400e6)) * time.Microsecond }),
		leaf(logical("string", "uuid"), "", func() string { return fmt.Sprintf("%x-0000-4000-8000-%x", g.bytes(4), g.bytes(6)) }),
		leaf(`{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}`, `"\u0001"`, g.decimal),
		leaf(fmt.Sprintf(`{"type":"fixed","name":%q,"size":5,"logicalType":"decimal","precision":9,"scale":2}`, g.name()), "", g.decimal),
	)
}

func (g *generator) shape(depth int, inUnion bool) shape {
	if depth == 0 {
		return g.leaf()
	}
	switch kind := g.IntN(8); {
	case kind == 0:
		return g.record(depth - 1)
	case kind == 1:
		item := g.shape(depth-1, false)
		return shape{`{"type":"array","items":` + item.avro + `}`, reflect.SliceOf(item.typ), func() any {
			items := reflect.MakeSlice(reflect.SliceOf(item.typ), 0, 0)
			for range g.IntN(4) {
				items = reflect.Append(items, item.value())
			}
			return items.Interface()
		}, `[]`}
	case kind == 2:
		entry := g.shape(depth-1, false)
		typ := reflect.MapOf(reflect.TypeFor[string](), entry.typ)
		return shape{`{"type":"map","values":` + entry.avro + `}`, typ, func() any {
			entries := reflect.MakeMap(typ)
			for range g.IntN(3) {
				entries.SetMapIndex(reflect.ValueOf("key "+g.text()), entry.value())
			}
			return entries.Interface()
		}, `{}`}
	case kind <= 4 && !inUnion:
		return g.optional(g.shape(depth-1, true))
	case kind == 5 && !inUnion:
		return leaf(`["null","double","long","string","boolean"]`, `null`, func() any { return pick[any](g, nil, g.double(), g.long(), g.text(), true) })
	}
	return g.leaf()
}

func (g *generator) optional(inner shape) shape {
	s := shape{avro: `["null",` + inner.avro + `]`, typ: reflect.PointerTo(inner.typ), fallback: `null`}
	if g.IntN(3) == 0 {
		s.avro, s.fallback = `[`+inner.avro+`,"null"]`, inner.fallback
	}
	s.random = func() any {
		if g.IntN(3) == 0 {
			return nil
		}
		pointer := reflect.New(inner.typ)
		pointer.Elem().Set(inner.value())
		return pointer.Interface()
	}
	return s
}

// record leaves some fields that have defaults out of the struct.
func (g *generator) record(depth int) shape {
	var (
		fields   []string
		goFields []reflect.StructField
		shapes   []shape
	)
	for i := range 1 + g.IntN(6) {
		s := g.shape(depth, false)
		if i > 0 && s.fallback != "" && g.IntN(8) == 0 {
			fields = append(fields, fmt.Sprintf(`{"name":"f%d","type":%s,"default":%s}`, i, s.avro, s.fallback))
			continue
		}
		fields = append(fields, fmt.Sprintf(`{"name":"f%d","type":%s}`, i, s.avro))
		goFields = append(goFields, reflect.StructField{Name: fmt.Sprint("F", i), Type: s.typ, Tag: reflect.StructTag(fmt.Sprintf(`avro:"f%d"`, i))})
		shapes = append(shapes, s)
	}
	typ := reflect.StructOf(goFields)
	return shape{avro: fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, g.name(), strings.Join(fields, ",")), typ: typ, random: func() any {
		value := reflect.New(typ).Elem()
		for i, s := range shapes {
			value.Field(i).Set(s.value())
		}
		return value.Interface()
	}}
}

func (s shape) value() reflect.Value {
	value := reflect.New(s.typ).Elem()
	if v := s.random(); v != nil {
		value.Set(reflect.ValueOf(v))
	}
	return value
}
