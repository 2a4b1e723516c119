package coders

import (
	"bytes"
	"io"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/coder"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/runtime/protoimpl"

	"github.com/beampubsub/beampubsub/internal/message/schema"
)

// In a user's struct, Beam's row coder fails at a time outside the years 0 to
// 9999, and drops a protobuf's unknown fields. Such values are written as a row
// of no fields, followed by their own bytes. All others keep Beam's form, since
// checkpoints hold it.

func init() {
	encodeTime, _ := coder.RowEncoderForStruct(timeType) // Beam's own provider cannot fail.
	decodeTime, _ := coder.RowDecoderForStruct(timeType)
	coder.RegisterSchemaProviders(timeType,
		func(reflect.Type) (rowEncoder, error) { return orBytes(encodeTime, bytesOfFarTime), nil },
		func(reflect.Type) (rowDecoder, error) {
			return orFromBytes(decodeTime, func(b []byte) (any, error) {
				var t time.Time
				err := t.UnmarshalBinary(b)
				return t, err
			}), nil
		})
	// A new builder has no providers, and so gives Beam's own form.
	coder.RegisterSchemaProviders(reflect.TypeFor[proto.Message](),
		func(t reflect.Type) (rowEncoder, error) {
			if !isGenerated(t) {
				return nil, nil // Beam goes on as if there were no provider.
			}
			encode, err := new(coder.RowEncoderBuilder).Build(t)
			return orBytes(encode, bytesOfNewerProto), err
		},
		func(t reflect.Type) (rowDecoder, error) {
			if !isGenerated(t) {
				return nil, nil
			}
			decode, err := new(coder.RowDecoderBuilder).Build(t)
			return orFromBytes(decode, func(b []byte) (any, error) {
				m := reflect.New(t.Elem()).Interface().(proto.Message)
				return m, proto.Unmarshal(b, m)
			}), err
		})
}

type (
	rowEncoder = func(any, io.Writer) error
	rowDecoder = func(io.Reader) (any, error)
)

// isGenerated is true of a pointer to a protobuf message, and false of a struct that embeds one.
func isGenerated(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct && t.Elem().NumField() > 0 &&
		t.Elem().Field(0).Type == reflect.TypeFor[protoimpl.MessageState]()
}

func bytesOfFarTime(value any) ([]byte, error) {
	if t := value.(time.Time); t.Year() < 0 || t.Year() > 9999 {
		return t.MarshalBinary()
	}
	return nil, nil
}

func bytesOfNewerProto(value any) ([]byte, error) {
	if m := value.(proto.Message); schema.HasUnknownFields(m) {
		return proto.MarshalOptions{Deterministic: true}.Marshal(m)
	}
	return nil, nil
}

// orBytes writes a value as a row, unless bytesOf has bytes for it.
func orBytes(encode rowEncoder, bytesOf func(any) ([]byte, error)) rowEncoder {
	return func(value any, w io.Writer) error {
		switch b, err := bytesOf(value); {
		case err != nil:
			return err
		case b == nil:
			return encode(value, w)
		default:
			_, err = w.Write(appendField([]byte{0}, b))
			return err
		}
	}
}

func orFromBytes(decode rowDecoder, fromBytes func([]byte) (any, error)) rowDecoder {
	return func(r io.Reader) (any, error) {
		fields, row, err := peekRow(r)
		if err != nil {
			return nil, err
		}
		if fields > 0 {
			return decode(row)
		}
		b, err := coder.DecodeBytes(r)
		if err != nil {
			return nil, err
		}
		return fromBytes(b)
	}
}

// peekRow takes from r the first byte of a row, which is its number of fields if
// that is below 128, and returns a reader of the whole row.
func peekRow(r io.Reader) (fields int, row io.Reader, err error) {
	first, err := coder.DecodeByte(r)
	return int(first), io.MultiReader(bytes.NewReader([]byte{first}), r), err
}
