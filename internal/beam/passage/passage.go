// Package passage makes steps that see each element on its way, whatever its type,
// and may change its windows, time and pane, or drop it.
//
// A DoFn can do none of that, and needs a signature for each kind of input. So
// these steps are Beam's dynamic functions, whose signatures are made to fit.
package passage

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
)

// A Func is the code of a step. It travels to workers as JSON, and each stage gets copies of its own.
type Func interface{ Pass(*Element) error }

// An Element is what a [Func] is given. It is valid until Pass returns.
type Element struct {
	exec.FullValue
	Context context.Context

	groups []exec.ReStream
	next   exec.ElementProcessor
}

// Emit sends the element on as it now is. Its Windows are shared: replace the slice to change them.
func (e *Element) Emit() error { return e.next.ProcessElement(e.Context, &e.FullValue, e.groups...) }

// Drop discards the element. It reads past the element's groups, whose values
// would otherwise stay unread in the stage's input.
func (e *Element) Drop() error {
	for _, group := range e.groups {
		values, err := group.Open()
		if err == nil {
			err = values.Close()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var funcs = map[string]reflect.Type{}

// Register lets workers find the [Func] *T by its name. Call it from an init
// function.
func Register[T any, F interface {
	*T
	Func
}]() {
	funcs[nameOf(reflect.TypeFor[T]())] = reflect.TypeFor[T]()
}

// nameOf is what Beam would call a DoFn of that type.
func nameOf(t reflect.Type) string { return t.PkgPath() + "." + t.Name() }

// Through returns the elements of col that f emits, with the same type and coder.
func Through(s beam.Scope, col beam.PCollection, f Func) beam.PCollection {
	params, parts := []reflect.Type{reflectx.Context, typex.XType}, col.Type().Components()
	switch {
	case typex.IsKV(col.Type()):
		params = append(params, typex.XType)
	case typex.IsCoGBK(col.Type()):
		params = append(params, slices.Repeat([]reflect.Type{reflect.TypeFor[group]()}, len(parts)-1)...)
	}
	signature := reflect.FuncOf(append(params, reflect.TypeFor[output]()), []reflect.Type{reflectx.Error}, false)
	fn, err := graph.NewDoFn(&graph.DynFn{Name: nameOf(reflectx.SkipPtr(reflect.TypeOf(f))), T: signature, Data: must(json.Marshal(f)), Gen: newStep})
	return graphedit.Keeping(s, col, must(fn, err))
}

// must is for errors that only a wrong Func can cause.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Beam picks the code behind an iterator or an emitter by its type, and does
// not check what that code hands to the DoFn. So through these types a step
// gets a group's unopened stream, and its [Element].
type (
	group  func(*beam.X) bool
	output func(beam.X)
)

func init() {
	beam.RegisterFunction(newStep)
	// Beam's own RegisterType would also look for their schemas.
	runtime.RegisterType(reflect.TypeFor[group]())
	runtime.RegisterType(reflect.TypeFor[output]())
	exec.RegisterInput(reflect.TypeFor[group](), func(stream exec.ReStream) exec.ReusableInput { return unopened{stream} })
	exec.RegisterEmitter(reflect.TypeFor[output](), func(next exec.ElementProcessor) exec.ReusableEmitter {
		return &outlet{Element{next: next}}
	})
}

type unopened struct{ stream exec.ReStream }

func (unopened) Init() error  { return nil }
func (unopened) Reset() error { return nil }
func (u unopened) Value() any { return u.stream }

type outlet struct{ element Element }

func (o *outlet) Init(ctx context.Context, pane typex.PaneInfo, windows []typex.Window, at typex.EventTime) error {
	o.element.Context, o.element.FullValue = ctx, exec.FullValue{Windows: windows, Timestamp: at, Pane: pane}
	return nil
}

func (o *outlet) Value() any { return &o.element }

// step implements [reflectx.Func].
type step struct {
	name      string
	signature reflect.Type
	f         Func
	result    [1]any
}

func newStep(name string, signature reflect.Type, config []byte) reflectx.Func {
	f := reflect.New(funcs[name]).Interface().(Func)
	return &step{name: name, signature: signature, f: must(f, json.Unmarshal(config, f))}
}

func (s *step) Name() string       { return s.name }
func (s *step) Type() reflect.Type { return s.signature }

func (s *step) Call(args []any) []any {
	e := args[len(args)-1].(*Element)
	e.Elm, e.groups = args[1], e.groups[:0]
	for _, arg := range args[2 : len(args)-1] {
		if stream, isGroup := arg.(exec.ReStream); isGroup {
			e.groups = append(e.groups, stream)
		} else {
			e.Elm2 = arg
		}
	}
	s.result[0] = s.f.Pass(e)
	return s.result[:]
}
