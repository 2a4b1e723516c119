package coders

import (
	"reflect"
	"strings"

	"github.com/beampubsub/beampubsub/connector"
)

// decoded is any [connector.Decoded], or a struct that embeds one.
type decoded interface {
	Parts() (any, connector.Message)
}

func isDecoded(t reflect.Type) bool {
	return t.PkgPath() == messageType.PkgPath() && strings.HasPrefix(t.Name(), "Decoded[")
}

// ValueType returns V for a connector.Decoded[V], and any other type as it is.
func ValueType(t reflect.Type) reflect.Type {
	if isDecoded(t) {
		return t.Field(0).Type
	}
	return t
}

// Join returns a connector.Decoded of type t that holds value, and m without
// its data.
func Join(t reflect.Type, value any, m connector.Message) any {
	m.Data = nil
	d := reflect.New(t).Elem()
	if value != nil {
		d.Field(0).Set(reflect.ValueOf(value))
	}
	*d.Field(1).Addr().Interface().(*connector.Message) = m
	return d.Interface()
}

// Split takes a connector.Decoded apart. Any other element is its own value.
func Split(element any) (value any, m connector.Message) {
	if d, ok := element.(decoded); ok && isDecoded(reflect.TypeOf(element)) {
		return d.Parts()
	}
	return element, m
}
