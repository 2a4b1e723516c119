// Package dofn registers a structural DoFn so that Beam calls it without reflection.
//
// Beam's register.DoFnNxM does the same, but prepares for every signature that
// the other methods could have. That takes the compiler over ten seconds for each
// DoFn, in the connector's build and so in every user's.
package dofn

import (
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
)

// Register is for an init function. processElement returns a DoFn's method of
// that name, and registerCaller is the register.FunctionNxM that fits it.
func Register[Fn any, Method any](processElement func(*Fn) Method, registerCaller func(Method)) {
	beam.RegisterType(reflect.TypeFor[Fn]())
	registerCaller(processElement(new(Fn)))
	reflectx.RegisterStructWrapper(reflect.TypeFor[Fn](), func(fn any) map[string]reflectx.Func {
		return map[string]reflectx.Func{"ProcessElement": reflectx.MakeFunc(processElement(fn.(*Fn)))}
	})
}
