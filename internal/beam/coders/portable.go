package coders

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"reflect"
	"regexp"
	"strings"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
)

// Ref refers to a user's function or type from a DoFn's JSON. A worker in the
// process that built the pipeline finds any, even a closure. One in another
// process finds a top-level function, or a type, that is registered with Beam.
type Ref struct {
	// Key finds the function or type in this process.
	Key string
	// Name and Type find it in another process. Name is empty for a type, and
	// Type is empty if Beam cannot describe the type.
	Name, Type string
	// Label names it for a person.
	Label string
}

// referents has the functions and types of all Refs, by key. They are kept for
// the life of the process, as a pipeline may be run at any time.
var referents sync.Map

// RefTo returns a reference to a function, or to a reflect.Type.
func RefTo(referent any) Ref {
	r := Ref{Key: rand.Text()}
	referents.Store(r.Key, referent)
	if t, isType := referent.(reflect.Type); isType {
		r.Label = t.String()
		r.Type, _ = runtime.TypeKey(t)
		return r
	}
	r.Name = reflectx.FunctionName(referent)
	r.Label = strings.TrimSuffix(path.Base(r.Name), "-fm")
	// Only the function's result is described, since FindFunc's caller knows the
	// parameters.
	if result := reflect.TypeOf(referent).Out(0); Check(result) == nil {
		r.Type, _ = graphx.EncodeType(result)
	}
	return r
}

// FindType returns the type that r refers to.
func (r Ref) FindType() (reflect.Type, error) {
	if t, ok := referents.Load(r.Key); ok {
		return t.(reflect.Type), nil
	}
	if t, ok := runtime.LookupType(r.Type); ok {
		return t, nil
	}
	return nil, fmt.Errorf("this worker is in another process than the pipeline was built in, and cannot find %s: register it in an init function with beam.RegisterType", r.Label)
}

var genericName = regexp.MustCompile(`\[.*\]`)

// FindFunc returns the function that r refers to. It has the given parameters,
// and returns a value and an error; result is the value's type, or nil for the one that r describes.
func (r Ref) FindFunc(result reflect.Type, parameters ...reflect.Type) (_ any, err error) {
	if fn, ok := referents.Load(r.Key); ok {
		return fn, nil
	}
	const elsewhere = "this worker is in another process than the pipeline was built in"
	if closureName.MatchString(r.Name) || genericName.MatchString(r.Name) {
		return nil, fmt.Errorf("%s, where a closure, a method value or a generic function such as %s cannot follow: give a top-level function", elsewhere, r.Label)
	}
	if result == nil {
		if result, err = graphx.DecodeType(r.Type); err != nil {
			return nil, fmt.Errorf("%s, and cannot find the type that %s returns: register it in an init function with beam.RegisterType", elsewhere, r.Label)
		}
	}
	fn, err := runtime.ResolveFunction(r.Name, reflect.FuncOf(parameters, []reflect.Type{result, reflectx.Error}, false))
	if err != nil {
		return nil, fmt.Errorf("%s, and cannot find %s: register it in an init function with beam.RegisterFunction", elsewhere, r.Label)
	}
	return fn, nil
}

var closureName = regexp.MustCompile(`\.func\d+(\.\d+)*$|-fm$`)

// Func returns fn in the form that travels to workers, who find it by its name.
func Func[In, Out any](fn func(In) (Out, error)) (*beam.EncodedFunc, error) {
	if fn == nil {
		return nil, errors.New("the function is nil")
	}
	name := reflectx.FunctionName(fn)
	if closureName.MatchString(name) {
		return nil, fmt.Errorf("%s is a closure or a method value, which cannot travel to a worker: give a top-level function", name)
	}
	if _, err := runtime.ResolveFunction(name, reflect.TypeOf(fn)); err != nil {
		return nil, fmt.Errorf("workers cannot find %s: register it in an init function with register.Function1x2", name)
	}
	return &beam.EncodedFunc{Fn: reflectx.MakeFunc(fn)}, nil
}
