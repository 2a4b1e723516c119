package archive

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/encode"
)

// EncodeJSON writes each element as a line, as encoding/json writes it, to files
// whose names end in ".ndjson". A [connector.Decoded] is written whole.
func EncodeJSON() Option {
	return Option{encode.JSON, forWrite, func(s *settings) error { return s.encodeAs(encode.JSON, nil) }}
}

// Encode writes the line that fn makes of each element, to files whose names end
// in ".txt". An error or a panic in fn, or a line break in the line, fails the job.
//
// Workers find fn by name, so it must be a top-level function, registered in an
// init function with Beam's register.Function1x2.
func Encode[T any](fn func(T) ([]byte, error)) Option {
	return Option{encode.Func, forWrite, func(s *settings) error {
		encoded, err := coders.Func(fn)
		if err != nil {
			return err
		}
		return s.encodeAs(encode.Func, encoded)
	}}
}

// encoding is how an element becomes what is stored. A line is the data of a message.
type encoding struct{ encode.Encoding }

func (s *settings) encodeAs(option string, fn *beam.EncodedFunc) error {
	if s.encoding.Option != "" {
		return errors.New("another encoding was given too")
	}
	s.encoding.Option, s.encoding.Func = option, fn
	return nil
}

// layout returns the format and the suffix of files of t. asked may be empty.
func (e encoding) layout(t reflect.Type, asked format.Format) (_ format.Format, suffix string, _ error) {
	asItIs, isFailure := e.Option == "", t == reflect.TypeFor[connector.Failure]()
	switch err := e.Check(t); {
	case err != nil:
		return "", "", err
	case asItIs && isFailure && asked == format.Lines:
		return "", "", errors.New("As: lines would lose all but the data of a failure: write archive.Avro or archive.JSONL")
	case asItIs && (isFailure || t == reflect.TypeFor[connector.Message]()):
		asked = cmp.Or(asked, format.Avro)
		return asked, asked.Suffix(), nil
	case asItIs && t != reflectx.ByteSlice && t != reflectx.String:
		return "", "", fmt.Errorf("the elements are %v, not connector.Message, connector.Failure, []byte or string: add archive.EncodeJSON or archive.Encode", t)
	case asked != "" && asked != format.Lines:
		return "", "", fmt.Errorf("As: %s is for messages and failures as they are, and these elements become lines: leave it out", asked)
	case e.Option == encode.JSON:
		return format.Lines, ".ndjson", nil
	}
	return format.Lines, format.Lines.Suffix(), nil
}

func (e encoding) encoder() func(beam.T) (connector.Message, error) {
	plain := e.Encoder()
	return func(element beam.T) (connector.Message, error) {
		if f, ok := element.(connector.Failure); ok && e.Option == "" {
			return format.OfFailure(f), nil
		}
		_, from := coders.Split(element)
		return plain(element, from.ID)
	}
}
