package coders

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
)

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
