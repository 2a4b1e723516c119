package sink

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
)

// Option changes how [Write] publishes. One with a wrong value panics.
type Option func(*config)

// config travels to workers as JSON.
type config struct {
	Key       string
	Publisher publisher.Config
	Encoding  encoding

	TimestampAttribute string
	IDAttribute        string

	DeadLetterTopic string
	Drop            bool
	OnlyDeadLetters bool // The elements are failures already.

	notForDeadLetters string // The name of such an option, if one was given.
}

func (c *config) checkTogether() error {
	switch {
	case c.Drop && c.DeadLetterTopic != "":
		return errors.New("sink.DropFailures and sink.DeadLetterTopic exclude each other")
	case c.DeadLetterTopic != "" && c.DeadLetterTopic == c.Publisher.Topic:
		return fmt.Errorf("sink.DeadLetterTopic: %s is the sink's own topic", c.DeadLetterTopic)
	case c.Publisher.Linger > cmp.Or(c.Publisher.DeliveryTimeout, publisher.DefaultDeliveryTimeout)/8:
		return fmt.Errorf("sink.Linger: %v leaves too little for retries: keep it within an eighth of sink.DeliveryTimeout", c.Publisher.Linger)
	case c.IDAttribute != "" && c.IDAttribute == c.TimestampAttribute:
		return fmt.Errorf("sink.IDAttribute and sink.TimestampAttribute are both %q", c.IDAttribute)
	}
	return nil
}

func require(ok bool, option, format string, args ...any) {
	if !ok {
		panic(fmt.Errorf("sink.%s: %s", option, fmt.Sprintf(format, args...)))
	}
}

// messagesOnly makes an option that WriteDeadLetters refuses.
func messagesOnly(name string, set Option) Option {
	return func(c *config) {
		c.notForDeadLetters = "sink." + name
		set(c)
	}
}

// Connect says how to reach Pub/Sub. The default is the zero [connector.Connection].
func Connect(connection connector.Connection) Option {
	return func(c *config) { c.Publisher.Connection = connection }
}

// DeliveryTimeout is how long a message may take to publish, retries and the
// wait for memory included, before its bundle fails. The default is 2 minutes.
func DeliveryTimeout(d time.Duration) Option {
	require(d > 0, "DeliveryTimeout", "%v is not positive", d)
	return func(c *config) { c.Publisher.DeliveryTimeout = d }
}

// DeadLetterTopic publishes a record of each message that is itself at fault to
// a topic, given by its full name. `beampubsub redrive` restores such messages.
func DeadLetterTopic(topic string) Option {
	_, err := names.Topic("", topic)
	require(err == nil, "DeadLetterTopic", "%v", err)
	return messagesOnly("DeadLetterTopic", func(c *config) { c.DeadLetterTopic = topic })
}

// DropFailures discards and counts each message that is itself at fault.
func DropFailures() Option {
	return messagesOnly("DropFailures", func(c *config) { c.Drop = true })
}

// MaxRefusals is how many messages in a row a topic may refuse. One more fails
// the job, since the fault is then likely the topic's. The default is 100, and
// 0 is no limit.
func MaxRefusals(n int) Option {
	require(n >= 0, "MaxRefusals", "%d is negative; 0 is no limit", n)
	if n == 0 {
		n = publisher.Off
	}
	return messagesOnly("MaxRefusals", func(c *config) { c.Publisher.MaxRefusals = n })
}

// CreateTopics creates a topic that does not exist, though never a dead-letter
// topic. Pub/Sub keeps nothing for a topic until it has a subscription.
func CreateTopics() Option {
	return messagesOnly("CreateTopics", func(c *config) { c.Publisher.CreateTopics = true })
}

// TimestampAttribute sets an attribute of each message to its element's
// timestamp, in milliseconds since the epoch, as Beam's Java and Python sinks do.
func TimestampAttribute(key string) Option {
	requireKey("TimestampAttribute", key)
	return messagesOnly("TimestampAttribute", func(c *config) { c.TimestampAttribute = key })
}

// IDAttribute sets an attribute of each message to a unique value, which stays
// the same when a publish is retried, so that a reader can drop the duplicate.
func IDAttribute(key string) Option {
	requireKey("IDAttribute", key)
	return messagesOnly("IDAttribute", func(c *config) { c.IDAttribute = key })
}

func requireKey(option, key string) {
	_, err := limits.Check("", &connector.Message{Attributes: map[string]string{key: ""}})
	require(err == nil, option, "%v", err)
	require(!strings.HasPrefix(key, "goog"), option, `%q begins with "goog", which the service reserves`, key)
}

// Gzip compresses requests on the wire. Subscribers get the messages as they were.
func Gzip() Option {
	return func(c *config) { c.Publisher.Gzip = true }
}

// Batch bounds a request. The default is 1,000 messages and 1,000,000 bytes. A
// larger message goes alone.
func Batch(messages, bytes int) Option {
	require(messages >= 1 && messages <= limits.RequestMessages, "Batch", "%d messages is not from 1 to %d", messages, limits.RequestMessages)
	require(bytes >= 1 && bytes <= limits.RequestBytes, "Batch", "%d bytes is not from 1 to %d", bytes, limits.RequestBytes)
	return func(c *config) { c.Publisher.BatchMessages, c.Publisher.BatchBytes = messages, bytes }
}

// Linger is the longest that a batch waits to be filled. The end of a bundle
// sends it at once. The default is 1 millisecond.
func Linger(d time.Duration) Option {
	require(d >= 0, "Linger", "%v is negative", d)
	if d == 0 {
		d = publisher.Off
	}
	return func(c *config) { c.Publisher.Linger = d }
}

// MemoryBudget is how many bytes of messages may wait on one worker to be
// published before the sink blocks the pipeline. The default is 32 MiB. Dead
// letters have a second budget of the same size.
func MemoryBudget(bytes int) Option {
	require(bytes > 0, "MemoryBudget", "%d is not positive", bytes)
	return func(c *config) { c.Publisher.Budget = bytes }
}
