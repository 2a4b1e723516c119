package integration

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"regexp"

	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

const (
	deadTopic        = "dead-letters"
	deadSubscription = "dead-letters-audit"
	// poisonPrefix is in a poison message and in its row of a count.
	poisonPrefix = "poison-"
)

var poisonName = regexp.MustCompile(poisonPrefix + `[0-9a-f]+`)

// refusePoison has the output refuse, for good, any request that holds poison.
func (r *rehearsal) refusePoison() {
	r.must(r.CreateSubscription(deadTopic, deadSubscription))
	r.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.On(outTopic), pubsubtest.Holding(func(m connector.Message) bool {
		return bytes.Contains(m.Data, []byte(poisonPrefix))
	}))
	r.poison = map[string]bool{}
}

// sendPoison puts a few bad messages among good ones, whose batches must then be halved.
func sendPoison(r *rehearsal, random *rand.Rand) (heal func()) {
	for range 1 + random.IntN(4) {
		name := fmt.Sprintf("%s%x", poisonPrefix, random.Uint64())
		r.poison[name] = true
		r.send(1 + random.IntN(burstMessages))
		r.Publish(inTopic, connector.Message{Data: []byte(name), Attributes: map[string]string{tagAttribute: name}, OrderingKey: r.key(0)})
	}
	return nil
}

// requireDeadLetters fails unless all the poison, and nothing else, is recorded.
func (r *rehearsal) requireDeadLetters() {
	for _, m := range r.Drain(deadSubscription) {
		record, err := deadletter.Decode(m)
		name := poisonName.Find(record.Message.Data)
		if err != nil || name == nil {
			r.t.Fatalf("a dead letter is not of poison (%v): %+v", err, record)
		}
		delete(r.poison, string(name))
		r.tally.note("dead letter", 1)
	}
	if len(r.poison) > 0 {
		r.t.Fatalf("messages were lost: no dead letter for %v", r.poison)
	}
}
