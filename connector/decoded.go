package connector

// Decoded is a value together with the message that it came from, so that the
// message's attributes, ordering key, ID and subscription can travel with it,
// through a shuffle too.
//
// Give it as the type of one of package source's decoders, as in
// source.DecodeJSON[connector.Decoded[Order]], and register that same type with
// beam.RegisterType. The decoder leaves Data out. Package sink's encoders
// publish Value as the data, with the Attributes, OrderingKey and Topic.
type Decoded[T any] struct {
	Value T
	Message
}

// Parts returns the value and its message, for code that does not know T.
func (d Decoded[T]) Parts() (value any, m Message) { return d.Value, d.Message }
