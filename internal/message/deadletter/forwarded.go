package deadletter

import (
	"maps"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

// servicePrefix begins each attribute that the service adds to a dead letter.
const servicePrefix = "CloudPubSubDeadLetterSource"

// Forwarded returns the original of a message that a subscription's dead-letter
// policy has forwarded, and false for any other message. The original has no ID,
// and its Subscription is empty if the letter does not name one in full.
func Forwarded(letter connector.Message) (original connector.Message, ok bool) {
	attributes := maps.Clone(letter.Attributes)
	maps.DeleteFunc(attributes, func(key, _ string) bool { return strings.HasPrefix(key, servicePrefix) })
	if len(attributes) == len(letter.Attributes) || strings.Contains(letter.Attributes[bareKey], servicePrefix) {
		return original, false
	}
	original = connector.Message{Data: letter.Data, Attributes: attributes, OrderingKey: letter.OrderingKey, PublishTime: letter.PublishTime}
	if at, err := time.Parse(time.RFC3339, letter.Attributes[servicePrefix+"TopicPublishTime"]); err == nil {
		original.PublishTime = at
	}
	project, name := letter.Attributes[servicePrefix+"SubscriptionProject"], letter.Attributes[servicePrefix+"Subscription"]
	if project != "" && name != "" {
		original.Subscription = "projects/" + project + "/subscriptions/" + name
	}
	return original, true
}
