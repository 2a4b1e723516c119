package sink

import (
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
)

// DeadLetter is what a dead-letter record holds: a failure, and when it happened.
type DeadLetter struct {
	connector.Failure
	FailedAt time.Time
}

func init() {
	beam.RegisterType(reflect.TypeFor[DeadLetter]())
	register.Function1x2(DecodeDeadLetter) // So that source.Decode takes it as it is.
}

// DecodeDeadLetter reads a record that [DeadLetterTopic] or [WriteDeadLetters]
// published, in this version or an earlier one. The result shares the record's data.
func DecodeDeadLetter(record connector.Message) (DeadLetter, error) {
	decoded, err := deadletter.Decode(record)
	return DeadLetter(decoded), err
}
