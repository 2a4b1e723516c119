package archive

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
)

// EncodeJSON writes each element as a line, as encoding/json writes it, to files
// whose names end in ".ndjson".
func EncodeJSON() Option {
	return Option{"EncodeJSON", forWrite, func(s *settings) error { return s.encodeAs(encoding{JSON: true}) }}
}

// Encode writes the line that fn makes of each element, to files whose names end
// in ".txt". An error from fn, or a line break in the line, fails the job.
//
// Workers find fn by name, so it must be a top-level function, registered in an
// init function with Beam's register.Function1x2.
func Encode[T any](fn func(T) ([]byte, error)) Option {
	return Option{"Encode", forWrite, func(s *settings) error {
		encoded, err := coders.Func(fn)
		if err != nil {
			return err
		}
		return s.encodeAs(encoding{Func: encoded})
	}}
}

// encoding is how an element becomes a line. The zero value takes it as it is.
type encoding struct {
	JSON bool
	Func *beam.EncodedFunc `json:",omitempty"`
}

func (s *settings) encodeAs(e encoding) error {
	if s.encoding != (encoding{}) {
		return errors.New("another encoding was given too")
	}
	s.encoding = e
	return nil
}

// layout returns the format and the suffix of files of t. asked may be empty.
func (e encoding) layout(t reflect.Type, asked format.Format) (_ format.Format, suffix string, _ error) {
	asItIs, isFailure := e == encoding{}, t == reflect.TypeFor[connector.Failure]()
	switch {
	case t == typex.KVType || t == typex.CoGBKType:
		return "", "", errors.New("the elements are keyed: make rows of them in a ParDo, or drop the keys")
	case asItIs && isFailure && asked == format.Lines:
		return "", "", errors.New("As: lines would lose all but the data of a failure: write archive.Avro or archive.JSONL")
	case asItIs && (isFailure || t == reflect.TypeFor[connector.Message]()):
		asked = cmp.Or(asked, format.Avro)
		return asked, asked.Suffix(), nil
	case asItIs && t != reflectx.ByteSlice && t != reflectx.String:
		return "", "", fmt.Errorf("the elements are %v, not connector.Message, connector.Failure, []byte or string: add archive.EncodeJSON or archive.Encode", t)
	case asked != "" && asked != format.Lines:
		return "", "", fmt.Errorf("As: %s is for messages and failures as they are, and these elements become lines: leave it out", asked)
	case e.Func != nil && !t.AssignableTo(e.Func.Fn.Type().In(0)):
		return "", "", fmt.Errorf("Encode: the elements are %v, and %s takes %v", t, e.Func.Fn.Name(), e.Func.Fn.Type().In(0))
	case e.JSON:
		return format.Lines, ".ndjson", nil
	}
	return format.Lines, format.Lines.Suffix(), nil
}

// encoder returns the function that gives what is stored for an element. A line
// is the data of a message.
func (e encoding) encoder() func(beam.T) (connector.Message, error) {
	var toLine reflectx.Func1x2
	if e.Func != nil {
		toLine = reflectx.ToFunc1x2(e.Func.Fn)
	}
	return func(element beam.T) (m connector.Message, err error) {
		switch {
		case e.JSON:
			m.Data, err = json.Marshal(element)
		case toLine != nil:
			line, failure := toLine.Call1x2(element)
			m.Data, _ = line.([]byte)
			err, _ = failure.(error)
		default:
			m = stored(element)
		}
		return m, err
	}
}

func stored(element beam.T) connector.Message {
	switch element := element.(type) {
	case connector.Failure:
		return format.OfFailure(element)
	case string:
		return connector.Message{Data: []byte(element)}
	case []byte:
		return connector.Message{Data: element}
	}
	return element.(connector.Message)
}
