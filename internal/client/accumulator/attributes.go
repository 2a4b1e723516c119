package accumulator

import (
	"context"
	"maps"

	"github.com/beampubsub/beampubsub/connector"
)

// Attributes that the service put on a message when it was last published or delivered.
const (
	deliveryAttemptKey = "googclient_deliveryattempt"
	schemaNameKey      = "googclient_schemaname"
	schemaRevisionKey  = "googclient_schemarevisionid"
)

// attributesToSend returns m's attributes with the stamps, and without those
// that would be wrong in its next topic. The result lasts until the next call.
//
// The service refuses a delivery attempt. It may keep the name of an earlier
// topic's schema in place of its own, which would mislead readers; but in a
// topic without a schema that name is the only one that they get. The
// attribute for the encoding stays true of the data in any topic.
func (b *Group) attributesToSend(ctx context.Context, m *connector.Message, stamps map[string]string) map[string]string {
	if len(m.Attributes)+len(stamps) == 0 {
		return m.Attributes
	}
	_, hasAttempt := m.Attributes[deliveryAttemptKey]
	_, dropSchema := m.Attributes[schemaNameKey]
	if schemaless := b.a.config.Schemaless; dropSchema && schemaless != nil && b.checkTopic(m.Topic) == nil {
		dropSchema = !schemaless(ctx, m.Topic)
	}
	if len(stamps) == 0 && !hasAttempt && !dropSchema {
		return m.Attributes
	}

	if b.stamped == nil {
		b.stamped = map[string]string{}
	}
	clear(b.stamped)
	maps.Copy(b.stamped, m.Attributes)
	delete(b.stamped, deliveryAttemptKey)
	if dropSchema {
		delete(b.stamped, schemaNameKey)
		delete(b.stamped, schemaRevisionKey)
	}
	maps.Copy(b.stamped, stamps)
	return b.stamped
}
