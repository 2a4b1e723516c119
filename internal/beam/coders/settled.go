package coders

import (
	"reflect"
	"slices"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/coder"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx/schema"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
)

// Some code is trusted to read what its earlier releases wrote, so the name of
// a type that it encodes is description enough. These functions list that code.
// [Describe] doubts any other, which is the safe mistake.

func hasSettledFormat(encoder string) bool {
	return slices.ContainsFunc([]any{encodeMessage, encodeFailure, encodeBatch}, func(own any) bool { return reflectx.FunctionName(own) == encoder }) ||
		slices.ContainsFunc([]string{"/core/runtime/coderx.", "/io/rtrackers/offsetrange.", "/transforms/top."}, func(pkg string) bool { return strings.HasPrefix(encoder, beamPath+pkg) })
}

func hasSettledRow(t reflect.Type) bool {
	return t == timeType || t == reflect.TypeFor[schema.Date]() || t == reflect.TypeFor[schema.MicrosInstant]()
}

func hasSettledJSON(t reflect.Type) bool {
	return isStandard(t) || t.PkgPath() == "github.com/google/uuid" || t.PkgPath() == "cloud.google.com/go/civil"
}

// isStandard reports whether t is from the standard library. It goes by a list,
// since the path of a user's module may lack a dot too.
func isStandard(t reflect.Type) bool {
	root, _, _ := strings.Cut(t.PkgPath(), "/")
	return slices.Contains([]string{
		"bytes", "container", "crypto", "database", "encoding", "image", "internal", "io", "log",
		"math", "net", "os", "regexp", "strings", "sync", "text", "time", "unique",
	}, root)
}

// hasRowProvider reports whether a registered schema provider writes t in a
// row. Beam has no call for that. But without a provider, RowEncoderForStruct
// returns the same function for every struct, and panics for any other type.
func hasRowProvider(t reflect.Type) (has bool) {
	if t.Name() == "" && t.Kind() != reflect.Struct {
		return false
	}
	defer func() { _ = recover() }()
	plain, _ := coder.RowEncoderForStruct(reflect.TypeFor[*struct{}]())
	encode, err := coder.RowEncoderForStruct(reflect.PointerTo(t))
	return err == nil && reflect.ValueOf(encode).Pointer() != reflect.ValueOf(plain).Pointer()
}
