package sink

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
)

// Option changes how [Write] publishes. A wrong value is reported by the
// transform that takes the option.
type Option func(*config)

// config travels to workers as JSON.
type config struct {
	Key       string
	Publisher publisher.Config
	Encoding  encoding
	Schema    *connector.Schema `json:",omitempty"`

	TimestampAttribute string
	IDAttribute        string

	DeadLetterTopic string
	Drop            bool
	OnlyDeadLetters bool // The elements are failures already.

	notForDeadLetters string // The name of a given option that WriteDeadLetters refuses.
	mistake           error  // Of the first option that was wrong.
}

func (c *config) checkTogether() error {
	switch {
	case c.mistake != nil:
		return c.mistake
	case c.Drop && c.DeadLetterTopic != "":
		return errors.New("sink.DropFailures and sink.DeadLetterTopic exclude each other")
	case c.DeadLetterTopic != "" && c.DeadLetterTopic == c.Publisher.Topic:
		return fmt.Errorf("sink.DeadLetterTopic: %s is the sink's own topic", c.DeadLetterTopic)
	case c.Publisher.Linger > cmp.Or(c.Publisher.DeliveryTimeout, publisher.DefaultDeliveryTimeout)/8:
		return fmt.Errorf("sink.Linger: %v leaves too little for retries: keep it within an eighth of sink.DeliveryTimeout", c.Publisher.Linger)
	case c.IDAttribute != "" && c.IDAttribute == c.TimestampAttribute:
		return fmt.Errorf("sink.IDAttribute and sink.TimestampAttribute are both %q", c.IDAttribute)
	}
	if _, err := c.givenSchema(); err != nil {
		return fmt.Errorf("sink.Schema: %w", err)
	}
	return nil
}

// require records that an option is wrong, unless ok. The command checks its
// flags before it makes options of them, so these texts name no flag.
func (c *config) require(ok bool, option, format string, args ...any) {
	if !ok && c.mistake == nil {
		c.mistake = fmt.Errorf("sink.%s: %s", option, fmt.Sprintf(format, args...))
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
	return func(c *config) {
		c.require(d > 0, "DeliveryTimeout", "%v is not positive", d)
		c.require(d <= limits.LongestDuration, "DeliveryTimeout", "%v is too long", d)
		c.Publisher.DeliveryTimeout = d
	}
}

// DeadLetterTopic publishes a record of each message that is itself at fault to
// a topic, given by its full name. `beampubsub redrive` restores such messages.
func DeadLetterTopic(topic string) Option {
	return messagesOnly("DeadLetterTopic", func(c *config) {
		_, err := names.Topic("", topic)
		c.require(err == nil, "DeadLetterTopic", "%v", err)
		c.DeadLetterTopic = topic
	})
}

// DropFailures discards and counts each message that is itself at fault.
func DropFailures() Option {
	return messagesOnly("DropFailures", func(c *config) { c.Drop = true })
}

// MaxRefusals is how many messages in a row a topic may refuse. One more fails
// the job, since the fault is then likely the topic's. The default is 100, and
// 0 is no limit.
func MaxRefusals(n int) Option {
	return messagesOnly("MaxRefusals", func(c *config) {
		c.require(n >= 0, "MaxRefusals", "%d is negative; 0 is no limit", n)
		c.Publisher.MaxRefusals = cmp.Or(n, publisher.Off)
	})
}

// CreateTopics creates a topic that does not exist, though never a dead-letter
// topic. Pub/Sub keeps nothing for a topic until it has a subscription.
func CreateTopics() Option {
	return messagesOnly("CreateTopics", func(c *config) { c.Publisher.CreateTopics = true })
}

// TimestampAttribute sets an attribute of each message to its element's
// timestamp, in milliseconds since the epoch, as Beam's Java and Python sinks do.
func TimestampAttribute(key string) Option {
	return messagesOnly("TimestampAttribute", func(c *config) {
		err := limits.CheckOwnKey(key)
		c.require(err == nil, "TimestampAttribute", "%v", err)
		c.TimestampAttribute = key
	})
}

// IDAttribute sets an attribute of each message to a unique value, which stays
// the same when a publish is retried, so that a reader can drop the duplicate.
func IDAttribute(key string) Option {
	return messagesOnly("IDAttribute", func(c *config) {
		err := limits.CheckOwnKey(key)
		c.require(err == nil, "IDAttribute", "%v", err)
		c.IDAttribute = key
	})
}

// RateLimit spaces messages out, so that each worker publishes at most so many a
// second. The wait holds up the pipeline, and is no part of the [DeliveryTimeout].
func RateLimit(messagesPerSecond float64) Option {
	return func(c *config) {
		c.require(messagesPerSecond > 0 && !math.IsInf(messagesPerSecond, 0), "RateLimit", "%v is not a positive number", messagesPerSecond)
		c.Publisher.Rate = messagesPerSecond
	}
}

// Gzip compresses requests on the wire. Subscribers get the messages as they were.
func Gzip() Option {
	return func(c *config) { c.Publisher.Gzip = true }
}

// Batch bounds a request. The default is 1,000 messages and 1,000,000 bytes. A
// larger message goes alone.
func Batch(messages, bytes int) Option {
	return func(c *config) {
		c.require(messages >= 1 && messages <= limits.RequestMessages, "Batch", "%d messages is not from 1 to %d", messages, limits.RequestMessages)
		c.require(bytes >= 1 && bytes <= limits.RequestBytes, "Batch", "%d bytes is not from 1 to %d", bytes, limits.RequestBytes)
		c.Publisher.BatchMessages, c.Publisher.BatchBytes = messages, bytes
	}
}

// Linger is the longest that a batch waits to be filled. The end of a bundle
// sends it at once. The default is 1 millisecond.
func Linger(d time.Duration) Option {
	return func(c *config) {
		c.require(d >= 0, "Linger", "%v is negative", d)
		c.Publisher.Linger = cmp.Or(d, publisher.Off)
	}
}

// MemoryBudget is how many bytes of messages may wait on one worker to be
// published before the sink blocks the pipeline. The default is 32 MiB. Dead
// letters have a second budget of the same size.
func MemoryBudget(bytes int) Option {
	return func(c *config) {
		c.require(bytes > 0, "MemoryBudget", "%d is not positive", bytes)
		c.Publisher.Budget = bytes
	}
}
