package coders

import (
	"encoding/binary"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
)

func init() {
	register.Function1x1(encodeBatch)
	register.Function1x2(decodeBatch)
	beam.RegisterCoder(reflect.TypeFor[Batch](), encodeBatch, decodeBatch)
	beam.RegisterType(reflect.TypeFor[Batch]())
}

// A Batch is messages that cross a shuffle as one element, each with its own timestamp.
type Batch struct {
	Messages []connector.Message
	Times    []int64 // in milliseconds; Beam allows no beam.EventTime in an element
}

// encodeBatch needs no format of its own, since each message opens with one.
func encodeBatch(batch Batch) (b []byte) {
	for i, m := range batch.Messages {
		b = binary.AppendVarint(append(b, encodeMessage(m)...), batch.Times[i])
	}
	return b
}

func decodeBatch(b []byte) (batch Batch, err error) {
	r := reader{rest: b}
	for len(r.rest) > 0 && r.err == nil {
		batch.Messages = append(batch.Messages, r.message())
		batch.Times = append(batch.Times, r.varint())
	}
	return batch, r.err
}
