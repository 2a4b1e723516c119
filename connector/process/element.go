package process

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/emitter"
	"github.com/beampubsub/beampubsub/internal/message/calls"
	"github.com/beampubsub/beampubsub/internal/message/recovered"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/read/inhand"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// element is what a call keeps of its element.
type element struct {
	value any
	place emitter.Place
	// origin is the message that the read emitted for it, or nil if that is not known.
	origin *connector.Message
	// hold is on that message, or nil if the call must finish within its bundle.
	hold *acks.Hold
	// note lists the origin as in hand during a call, and may be nil. kills says that
	// the note blames the origin for killing the process.
	note  *inhand.Note
	kills bool
	turn  int
}

// message returns the element if it is a message, and otherwise what is known of the one that it was made from.
func (e *element) message() connector.Message {
	if m, is := e.value.(connector.Message); is {
		return m
	}
	if _, m := coders.Split(e.value); e.origin == nil || m.ID != "" {
		return m
	}
	return *e.origin
}

// copyForCall copies a message or bytes, so that a retry or a failure has the
// element as it came.
func (e *element) copyForCall() any {
	switch value := e.value.(type) {
	case connector.Message:
		value.Data, value.Attributes = bytes.Clone(value.Data), maps.Clone(value.Attributes)
		return value
	case []byte:
		return bytes.Clone(value)
	default:
		return value
	}
}

// asFailed returns the message for the element's failure. An element that is no
// message becomes the data, as JSON.
func (e *element) asFailed() connector.Message {
	m := e.message()
	if _, is := e.value.(connector.Message); is {
		return m
	}
	value, _ := coders.Split(e.value)
	var err error
	if generated, is := value.(proto.Message); is {
		m.Data, err = protojson.Marshal(generated)
	} else {
		m.Data, err = coders.MarshalJSON(value)
	}
	if err != nil { // A NaN, which may be the very fault, has no JSON.
		m.Data = fmt.Appendf(nil, "%+v", value)
	}
	return m
}

// callWith gives fn the elements of each try, and each of them a span. The first span is in the call's context.
func callWith(fn function, tracer *tracing.Tracer) calls.Func[element] {
	return func(ctx context.Context, batch []*calls.Call[element]) (results []any, err error) {
		if slices.ContainsFunc(batch, func(c *calls.Call[element]) bool { return c.Tag.kills }) {
			return nil, Permanent(errors.New(inhand.Detail))
		}
		elements, spanless := make([]any, len(batch)), ctx
		var grips []inhand.Grip
		defer func() {
			for _, grip := range grips {
				grip.Release()
			}
		}()
		for i := len(batch) - 1; i >= 0; i-- {
			if e := &batch[i].Tag; e.note.Active() {
				grips = append(grips, e.note.Hold(e.origin, inhand.Call))
			}
			if elements[i] = batch[i].Tag.copyForCall(); tracer != nil {
				inSpan, span := tracer.Process(spanless, new(batch[i].Tag.message()))
				ctx = inSpan
				defer func() { tracing.End(span, unlessSkip(err)) }()
			}
		}
		defer recovered.Into(&err, cmp.Or(batch[0].Tag.origin, &noMessage).ID)
		return fn(ctx, elements)
	}
}

var noMessage connector.Message

func unlessSkip(err error) error {
	if errors.Is(err, ErrSkip) {
		return nil
	}
	return err
}
