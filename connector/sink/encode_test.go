package sink_test

import (
	"errors"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
)

type reading struct {
	Sensor string  `json:"sensor"`
	Value  float64 `json:"value"`
}

// price has a field that encoding/json writes only through its address.
type price struct {
	Cents big.Int
	Rate  float64
}

func priced(r reading) price { return price{*big.NewInt(450), r.Value} }

func init() {
	beam.RegisterType(reflect.TypeFor[price]())
	register.Function1x1(priced)
	beam.RegisterType(reflect.TypeFor[reading]())
	register.Function1x2(encodeEven)
	register.Function1x1(wrap)
}

func encodeEven(n int) (connector.Message, error) {
	if n < 0 {
		panic("it is negative")
	}
	if n%2 != 0 {
		return connector.Message{}, errors.New("it is odd")
	}
	return connector.Message{Data: []byte(strconv.Itoa(n))}, nil
}

func wrap(text []byte) *wrapperspb.StringValue { return wrapperspb.String(string(text)) }

func TestEncodings(t *testing.T) {
	for name, c := range map[string]struct {
		option             sink.Option
		goodAndBad         func(beam.Scope) beam.PCollection
		data, kept, detail string
	}{
		"JSON": {
			sink.EncodeJSON(),
			func(s beam.Scope) beam.PCollection {
				return beam.Create(s, reading{"a", 1.5}, reading{"b", math.Inf(1)})
			},
			`{"sensor":"a","value":1.5}`, "{Sensor:b Value:+Inf}", "unsupported value",
		},
		"JSON of private state": {
			sink.EncodeJSON(),
			func(s beam.Scope) beam.PCollection {
				return beam.ParDo(s, priced, beam.Create(s, reading{"a", 1.5}, reading{"b", math.Inf(1)}))
			},
			`{"Cents":450,"Rate":1.5}`, "{Cents:{neg:false abs:[450]} Rate:+Inf}", "unsupported value",
		},
		"function": {
			sink.Encode(encodeEven),
			func(s beam.Scope) beam.PCollection { return beam.Create(s, 2, 3) },
			"2", "3", "it is odd",
		},
		"panic": {
			sink.Encode(encodeEven),
			func(s beam.Scope) beam.PCollection { return beam.Create(s, 2, -2) },
			"2", "-2", "panic: it is negative",
		},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.write(c.goodAndBad(j.scope), c.option, sink.DeadLetterTopic(j.Topic("dead")))
			j.mustRun()
			j.expect("out-sub", c.data)
			f := j.records(1)[0]
			if f.Reason != connector.Unencodable || string(f.Message.Data) != c.kept || f.Message.Topic != "" || !strings.Contains(f.Detail, c.detail) {
				t.Errorf("got %+v", f)
			}
		})
	}
}

func TestEncodeProto(t *testing.T) {
	j := newJob(t)
	j.write(beam.ParDo(j.scope, wrap, beam.Create(j.scope, []byte("hi"))), sink.EncodeProto())
	j.mustRun()
	j.expect("out-sub", "\x0a\x02hi")
}
