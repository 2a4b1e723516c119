// Package encode makes a message of an element, for the sink and the archive.
package encode

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/message/recovered"
)

// The options that both transforms have.
const (
	JSON = "EncodeJSON"
	Func = "Encode"
)

// Encoding is how an element becomes a message. The zero value takes the element as it is.
type Encoding struct {
	Option string
	Func   *beam.EncodedFunc `json:",omitempty"`
}

// Check reports why elements of type t cannot be given to e.
func (e Encoding) Check(t reflect.Type) error {
	switch {
	case t == typex.KVType || t == typex.CoGBKType:
		return errors.New("the elements are keyed: make one value of each pair in a ParDo, or drop the keys")
	case e.Option == Func && !t.AssignableTo(e.Func.Fn.Type().In(0)):
		return fmt.Errorf("%s: the elements are %v, and %s takes %v", Func, t, e.Func.Fn.Name(), e.Func.Fn.Type().In(0))
	}
	return nil
}

// Encoder returns e as a function. A panic in the user's code is that function's
// error, and is logged with messageID.
func (e Encoding) Encoder() func(element any, messageID string) (connector.Message, error) {
	var fn reflectx.Func1x2
	if e.Option == Func {
		fn = reflectx.ToFunc1x2(e.Func.Fn)
	}
	return func(element any, messageID string) (m connector.Message, err error) {
		defer recovered.Into(&err, messageID)
		switch e.Option {
		case JSON:
			m.Data, err = coders.MarshalJSON(element)
			return m, err
		case Func:
			var failure any
			element, failure = fn.Call1x2(element)
			err, _ = failure.(error)
		}
		switch element := element.(type) {
		case []byte:
			m.Data = element
		case string:
			m.Data = []byte(element)
		default:
			m = element.(connector.Message)
		}
		return m, err
	}
}
