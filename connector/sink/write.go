// Package sink publishes a PCollection to Pub/Sub.
//
// [Write] batches and retries, keeps the order of each ordering key, and lets no
// input be acked before what was made from it is published. A message that is itself at
// fault fails the job, unless it has a place to go: [DeadLetterTopic],
// [Result.Failed] or [DropFailures]. An outage never sends a message there.
package sink

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
)

var (
	messageType = reflect.TypeFor[connector.Message]()
	failureType = reflect.TypeFor[connector.Failure]()
)

// Write publishes col, bounded or not, to a topic given by its full name,
// projects/PROJECT/topics/NAME. A message's own Topic overrides it, and it may
// be empty if every message has one.
//
// The elements are [connector.Message], or []byte or string as a message's
// data. Other types need [EncodeJSON], [EncodeAvro], [EncodeProto] or [Encode].
//
// Write panics if an argument or an option is wrong.
func Write(s beam.Scope, topic string, col beam.PCollection, options ...Option) Result {
	c, err := configure(topic, col, options)
	if err == nil {
		err = c.Encoding.accepts(col.Type().Type())
	}
	if err != nil {
		panic(fmt.Errorf("sink.Write: %w", err))
	}
	return apply(s.Scope("sink.Write"), c, col)
}

// WriteDeadLetters publishes a PCollection of [connector.Failure], such as
// messages that would not decode, as the records that [DeadLetterTopic] writes.
// If a record cannot be published, the job fails.
//
// It takes the options that concern the connection, batches and timeouts, and
// panics on others. The result is that of [Result.Done].
func WriteDeadLetters(s beam.Scope, topic string, failures beam.PCollection, options ...Option) beam.PCollection {
	c, err := configure(topic, failures, options)
	switch {
	case err != nil:
	case topic == "":
		_, err = names.Topic("", topic)
	case failures.Type().Type() != failureType:
		err = fmt.Errorf("the elements are %v, and must be connector.Failure", failures.Type())
	case c.notForDeadLetters != "":
		err = fmt.Errorf("%s does not apply to dead letters", c.notForDeadLetters)
	}
	if err != nil {
		panic(fmt.Errorf("sink.WriteDeadLetters: %w", err))
	}
	c.DeadLetterTopic, c.Publisher.Topic, c.OnlyDeadLetters = topic, "", true
	return apply(s.Scope("sink.WriteDeadLetters"), c, failures).Done()
}

func configure(topic string, col beam.PCollection, options []Option) (c config, err error) {
	if !col.IsValid() {
		return c, fmt.Errorf("the PCollection for %q is not valid", topic)
	}
	if topic != "" {
		if c.Publisher.Topic, err = names.Topic("", topic); err != nil {
			return c, err
		}
	}
	for _, option := range options {
		if option == nil {
			return c, errors.New("an Option is nil: make it with a function of this package")
		}
		option(&c)
	}
	if c.Publisher.Connection, err = dial.Resolve(c.Publisher.Connection); err != nil {
		return c, fmt.Errorf("sink.Connect: %w", err)
	}
	c.Key = worker.NewKey()
	return c, c.checkTogether()
}

func apply(s beam.Scope, c config, col beam.PCollection) Result {
	r := Result{fn: &writeFn{Config: c}}
	r.published, r.failed, r.done = beam.ParDo3(s, r.fn, col,
		beam.TypeDefinition{Var: beam.XType, T: messageType},
		beam.TypeDefinition{Var: beam.YType, T: failureType})

	// The check is a branch of its own, so that a wrong name shows before any
	// element comes.
	checked := beam.ParDo(s, &writeCheckFn{Config: c}, beam.Impulse(s))

	// Prism spins a core while it runs a stage whose outputs all stay inside it,
	// so each stage gets an empty one that leaves it.
	beam.Reshuffle(s, r.done)
	beam.Reshuffle(s, checked)
	return r
}

// Result gives the outputs of a [Write]. Ask only for those that you need: with
// one, each bundle waits for its answers.
type Result struct {
	fn                      *writeFn
	published, failed, done beam.PCollection
}

// Published returns each [connector.Message] once the service has accepted it,
// with its ID, in its element's own windows, time and pane. Its Topic is set
// only if it went to another topic than the sink's.
func (r Result) Published() beam.PCollection {
	r.fn.WantPublished = true
	return r.published
}

// Failed returns a [connector.Failure] for each message that was itself at
// fault, in its element's own windows, time and pane. Such a message no longer
// fails the job, provided that some transform reads this output.
func (r Result) Failed() beam.PCollection {
	r.fn.WantFailed = true
	return r.failed
}

// Done returns a PCollection without elements, whose watermark passes an
// element's time only once its message is published, dead-lettered or dropped.
func (r Result) Done() beam.PCollection {
	r.fn.WantDone = true
	return r.done
}

// DeadLetter is what a dead-letter record holds: a failure, and when it happened.
type DeadLetter struct {
	connector.Failure
	FailedAt time.Time
}

func init() {
	beam.RegisterType(reflect.TypeFor[DeadLetter]())
	register.Function1x2(DecodeDeadLetter) // So that users can give it to source.Decode without registering it.
}

// DecodeDeadLetter reads a record that [DeadLetterTopic] or [WriteDeadLetters]
// published, in this version or an earlier one. The result shares the record's data.
//
// A message too large for a record is published bare, and is read too. Its data,
// attributes and ordering key are whole, but it says only as much of the failure as
// it had room for: even the Reason may be empty.
func DecodeDeadLetter(record connector.Message) (DeadLetter, error) {
	decoded, err := deadletter.Decode(record)
	return DeadLetter(decoded), err
}
