package source

import (
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/read"
)

// An Option changes how [Read] reads.
type Option struct {
	name  string
	apply func(*config) error
}

// Connect says how to reach Pub/Sub.
func Connect(c connector.Connection) Option {
	return Option{"Connect", func(cfg *config) error { cfg.Connection = c; return nil }}
}

// AlsoFrom reads further subscriptions or topics into the same PCollection.
// Unlike a Flatten of several reads, it keeps the steps that follow in the
// source's bundle. Each has flow control and duplicate removal of its own.
func AlsoFrom(names ...string) Option {
	return Option{"AlsoFrom", func(cfg *config) error { cfg.also = append(cfg.also, names...); return nil }}
}

// TimestampAttribute takes event time from an attribute, not from the publish
// time. If it is missing, unreadable or over ten minutes after the publish time,
// the publish time stands in, and that is counted.
func TimestampAttribute(name string) Option {
	return Option{"TimestampAttribute", func(cfg *config) error { return setAttribute(&cfg.TimestampAttribute, name) }}
}

// TimestampFunc takes event time from the message itself, such as from a field of
// its payload, so that the watermark follows that time. fn must be a top-level
// function, registered with register.Function1x2, and must not change the message.
// If it fails, panics or gives a time that [TimestampAttribute] would not take,
// the publish time stands in, and that is counted.
func TimestampFunc(fn func(connector.Message) (time.Time, error)) Option {
	return Option{"TimestampFunc", func(cfg *config) (err error) { cfg.TimestampFunc, err = coders.Func(fn); return err }}
}

// StrictTimestamps fails the job on an unusable [TimestampAttribute] or [TimestampFunc].
func StrictTimestamps() Option {
	return Option{"StrictTimestamps", func(cfg *config) error { cfg.StrictTimestamps = true; return nil }}
}

// WatermarkDelay is how far out of order messages may come without being late,
// and so how long after its end a window closes. The default is 2 s with
// publish time and 1 min with a [TimestampAttribute] or [TimestampFunc].
func WatermarkDelay(d time.Duration) Option {
	return Option{"WatermarkDelay", func(cfg *config) error { return setPositive(&cfg.WatermarkDelay, d) }}
}

// KeepLateTimestamps leaves a late message to Beam's rule: it is dropped from each
// window whose allowed lateness is over, and acked. That is logged and counted.
// By default it counts in its own window, however late it is.
func KeepLateTimestamps() Option {
	return Option{"KeepLateTimestamps", func(cfg *config) error { cfg.KeepLateTimestamps = true; return nil }}
}

// IDAttribute removes messages whose attribute has a value that the same reader
// has seen within the [DuplicateHorizon]. Readers do not share what they have
// seen, and forget it on a restart, unless [RemoveRedeliveries] is given. A job
// with a progress record remembers through a crash too.
func IDAttribute(name string) Option {
	return Option{"IDAttribute", func(cfg *config) error { return setAttribute(&cfg.IDAttribute, name) }}
}

// DuplicateHorizon is how long [IDAttribute] and an exact job on Flink remember
// an ID. The default is 10 min.
func DuplicateHorizon(d time.Duration) Option {
	return Option{"DuplicateHorizon", func(cfg *config) error { return setPositive(&cfg.DuplicateHorizon, d) }}
}

// FlowControl bounds the messages and bytes that a reader has in memory for each
// subscription. The defaults are 20,000 and 64 MiB; zero keeps a default.
func FlowControl(messages, bytes int) Option {
	return Option{"FlowControl", func(cfg *config) error { return setLoad(&cfg.MaxMessages, &cfg.MaxBytes, messages, bytes) }}
}

// WindowMemory bounds, on Prism, the messages whose acks wait for windows or
// timers, and the bytes that the runner was given for them. The defaults are
// 2,000,000 and 128 MiB; zero keeps a default. The process takes 10 to 15 times as many bytes.
//
// From an eighth of that, reading pauses whenever windows can be written. At the
// limit they are written early, as parts, which is logged and counted.
func WindowMemory(messages, bytes int) Option {
	return Option{"WindowMemory", func(cfg *config) error { return setLoad(&cfg.HeldMessages, &cfg.HeldBytes, messages, bytes) }}
}

func setLoad(messagesField, bytesField *int, messages, bytes int) error {
	if *messagesField, *bytesField = messages, bytes; messages < 0 || bytes < 0 {
		return fmt.Errorf("%d messages and %d bytes: neither may be negative", messages, bytes)
	}
	return nil
}

// Streams fixes the number of streams that a reader keeps to each subscription,
// from 1 to 64. The service gives one about 10 MB/s. By default a reader opens
// more while they are the limit, and closes them when it is quiet.
func Streams(n int) Option {
	return Option{"Streams", func(cfg *config) error {
		if n > subscriber.MaxStreams {
			return fmt.Errorf("%d is more than %d", n, subscriber.MaxStreams)
		}
		return setPositive(&cfg.Streams, n)
	}}
}

// MaxLease is how long a message is kept from being delivered again. The
// default is 1 h. Where acks wait for windows, it must outlast them.
func MaxLease(d time.Duration) Option {
	return Option{"MaxLease", func(cfg *config) error { return setPositive(&cfg.MaxLease, d) }}
}

// ParkAfter is how long the runner may leave a reader unread before it hands
// back what it has buffered and closes its streams. The default is 5 min.
func ParkAfter(d time.Duration) Option {
	return Option{"ParkAfter", func(cfg *config) error {
		if cfg.ParkAfter = d; d < minParkAfter {
			return fmt.Errorf("%v would park a healthy reader: give at least %v", d, minParkAfter)
		}
		return nil
	}}
}

const minParkAfter = 2 * read.EmptyTurn

// DeadLetterTopic gives a place to a message on which a step that is fused with
// the read keeps failing. The message is published there as the record that
// sink.WriteDeadLetters writes, and acked, and the job runs on. Where a
// grouping follows, so is a message whose timestamp is there but unusable.
// topic is a full name.
//
// The step is first retried for a few seconds. Where that is not safe, as for a
// DoFn with a FinishBundle, the job restarts and tries the message alone. So
// this is a safety net: a call that often fails belongs in process.Map.
func DeadLetterTopic(topic string) Option {
	return Option{"DeadLetterTopic", func(cfg *config) (err error) { cfg.DeadLetterTopic, err = names.Topic("", topic); return err }}
}

// StopAfter ends the read once a reader has emitted n messages in one attempt
// of the job.
func StopAfter(n int) Option {
	return Option{"StopAfter", func(cfg *config) error { return setPositive(&cfg.StopAfter, n) }}
}

// StopWhenIdle ends the read once every subscription has seemed empty for d.
// That is a heuristic, as Pub/Sub never says so: the service answered, it
// delivered nothing, and nothing that the reader holds can have kept messages
// back. An outage never counts. Messages leased to a process that has died stay
// hidden for 10 s or more.
func StopWhenIdle(d time.Duration) Option {
	return Option{"StopWhenIdle", func(cfg *config) error { return setPositive(&cfg.StopWhenIdle, d) }}
}

// CreateIfMissing creates the subscription, as described, unless it exists. One
// that exists is left as it is.
func CreateIfMissing(description Subscription) Option {
	return Option{"CreateIfMissing", func(cfg *config) error { cfg.create = &description; return description.check() }}
}

// SubscriptionProject is where a read of a topic makes its subscription. The
// default is the topic's project.
func SubscriptionProject(project string) Option {
	return Option{"SubscriptionProject", func(cfg *config) error { cfg.project = project; return nil }}
}

func setAttribute(field *string, name string) error {
	if *field = name; name == "" || len(name) > 256 || !utf8.ValidString(name) {
		return errors.New("an attribute's name is 1 to 256 bytes of UTF-8")
	}
	return nil
}

func setPositive[N int | time.Duration](field *N, value N) error {
	if *field = value; value <= 0 {
		return fmt.Errorf("%v must be above zero", value)
	}
	if int64(value) > int64(limits.LongestDuration) { // This limit is for durations. No sensible count comes near it.
		return fmt.Errorf("%v is too large", value)
	}
	return nil
}
