package sink_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// records returns the n dead letters, and checks that there are no more.
func (j *job) records(n int) []connector.Failure {
	j.t.Helper()
	var failures []connector.Failure
	for _, m := range append(j.Await("dead-sub", n), j.Drain("dead-sub")...) {
		record, err := deadletter.Decode(m)
		if err != nil {
			j.t.Fatal(err)
		}
		failures = append(failures, record.Failure)
	}
	if len(failures) != n {
		j.t.Fatalf("%d dead letters, want %d", len(failures), n)
	}
	return failures
}

var byData = cmpopts.SortSlices(func(a, b connector.Message) bool { return string(a.Data) < string(b.Data) })

func TestRefusedMessagesAreDeadLetteredAndCanBeRestored(t *testing.T) {
	j := newJob(t)
	messages := numbered(3000)
	var good, bad []connector.Message
	for i := range messages {
		m := &messages[i]
		m.ID, m.Topic, m.EventTime, m.DeliveryAttempt = strconv.Itoa(i), j.Topic("out"), time.Unix(int64(i), 5), 2
		if i%250 == 249 {
			markBad(m)
			bad = append(bad, *m)
		} else {
			good = append(good, *m)
		}
	}
	refusal := j.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.Holding(isBad))
	m := metrics.ForSink(j.Topic("out"))
	published, refused, deadLettered := metrics.Value(m.Published), metrics.Value(m.Failed(connector.Refused)), metrics.Value(m.DeadLettered)
	j.write(j.messages(messages...), sink.DeadLetterTopic(j.Topic("dead")))
	j.mustRun()

	j.expect("out-sub", pubsubtest.Payloads(good)...)
	var restored []connector.Message
	for _, f := range j.records(12) {
		if f.Reason != connector.Refused || f.Detail == "" {
			t.Errorf("%s: %s", f.Reason, f.Detail)
		}
		restored = append(restored, f.Message)
	}
	if diff := cmp.Diff(bad, restored, byData); diff != "" {
		t.Error(diff)
	}
	moved := []float64{metrics.Value(m.Published) - published, metrics.Value(m.Failed(connector.Refused)) - refused, metrics.Value(m.DeadLettered) - deadLettered}
	if diff := cmp.Diff([]float64{2988, 12, 12}, moved); diff != "" {
		t.Errorf("published, refused and dead-lettered:\n%s", diff)
	}

	refusal.Heal()
	again := newJobOn(t, j.Kit)
	sink.Write(again.scope, "", again.messages(restored...), sink.Connect(j.Connection()))
	again.mustRun()
	j.expect("out-sub", pubsubtest.Payloads(bad)...)
}

func TestAnInvalidMessageFailsAloneAndWhole(t *testing.T) {
	j := newJob(t)
	full := map[string]string{}
	for i := range 100 {
		full[strconv.Itoa(i)] = "v"
	}
	out := j.Topic("out")
	invalid := map[string]connector.Message{
		`"note" has 1026 bytes, and the limit is 1024`: {Data: []byte("a"), Topic: out, Attributes: map[string]string{"note": strings.Repeat("é", 513)}},
		`"raw" is not valid UTF-8`:                     {Data: []byte("b"), Topic: out, Attributes: map[string]string{"raw": "\xff"}},
		"that the sink adds, the message has 101":      {Data: []byte("c"), Topic: out, Attributes: full},
		"projects/PROJECT/topics/NAME":                 {Data: []byte("d"), Topic: "short"},
	}
	messages := pubsubtest.Text("good")
	for _, m := range invalid {
		messages = append(messages, m)
	}
	j.watch(j.write(j.messages(messages...), sink.IDAttribute("id"), sink.DeadLetterTopic(j.Topic("dead"))).Failed())
	j.mustRun()
	j.expect("out-sub", "good")

	failures := j.records(len(invalid))
	for _, s := range j.seen {
		failures = append(failures, s.element.(connector.Failure))
	}
	for detail, want := range invalid {
		matches := 0
		for _, f := range failures {
			if f.Reason == connector.Invalid && strings.Contains(f.Detail, detail) && cmp.Equal(want, f.Message) {
				matches++
			}
		}
		if matches != 2 {
			t.Errorf("%q is on %d of the 2 outputs", detail, matches)
		}
	}
}

func TestPoisonWithoutAPlaceFailsTheJob(t *testing.T) {
	t.Run("refused", func(t *testing.T) {
		j := newJob(t)
		messages := numbered(500)
		markBad(&messages[0])
		messages[0].ID = "17"
		j.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.Holding(isBad))
		j.write(j.messages(messages...), sink.Linger(10*time.Second))
		j.mustFail(true, `message "17"`, j.Topic("out"), "refused", "sink.DeadLetterTopic")
		j.expect("out-sub", pubsubtest.Payloads(messages[1:])...)
	})
	t.Run("nothing overtakes it", func(t *testing.T) {
		j := newJob(t)
		messages := numbered(100)
		for i := range messages {
			messages[i].OrderingKey = "key"
		}
		markBad(&messages[40])
		j.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.Holding(isBad))
		j.write(j.messages(messages...), sink.Batch(16, 1000))
		j.mustFail(true, "refused")
		j.expect("out-sub", pubsubtest.Payloads(messages[:40])...)
	})
	t.Run("a Failed output that nothing reads is no place", func(t *testing.T) {
		j := newJob(t)
		j.write(j.messages(connector.Message{})).Failed()
		j.mustFail(true, "the message is empty", "reads the Failed output")
	})
}

func TestDroppedMessagesAreCounted(t *testing.T) {
	j := newJob(t)
	dropped := metrics.ForSink(j.Topic("out")).Dropped
	before := metrics.Value(dropped)
	j.write(beam.Create(j.scope, "a", "", ""), sink.DropFailures())
	j.mustRun()
	j.expect("out-sub", "a")
	if got := metrics.Value(dropped) - before; got != 2 {
		t.Errorf("dropped %v, want 2", got)
	}
}

func TestATopicThatRefusesEverythingIsNotEmptiedIntoDeadLetters(t *testing.T) {
	j := newJob(t)
	j.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.On("out"))
	j.write(j.messages(numbered(300)...), sink.DeadLetterTopic(j.Topic("dead")))
	j.mustFail(true, j.Topic("out"), "more than 100 messages in a row", "sink.MaxRefusals")
	j.records(0)

	unlimited := newJobOn(t, j.Kit)
	unlimited.write(unlimited.messages(numbered(300)...), sink.DeadLetterTopic(j.Topic("dead")), sink.MaxRefusals(0))
	unlimited.mustRun()
	j.records(300)
}

func TestTheJobFailsIfADeadLetterDoes(t *testing.T) {
	t.Run("refused", func(t *testing.T) {
		j := newJob(t)
		j.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.On("dead"))
		j.write(beam.Create(j.scope, ""), sink.DeadLetterTopic(j.Topic("dead")))
		j.mustFail(true, "dead-letter topic "+j.Topic("dead"))
	})
	t.Run("outage", func(t *testing.T) {
		j := newJob(t)
		j.meetBroker()
		j.Hang(pubsubtest.Publish, pubsubtest.On("dead"))
		j.write(beam.Create(j.scope, ""), sink.DeadLetterTopic(j.Topic("dead")), sink.DeliveryTimeout(time.Second))
		j.mustFail(false, "dead letters", j.Topic("dead"))
	})
	t.Run("missing topic, which is never created", func(t *testing.T) {
		j := newJob(t)
		j.write(j.messages(), sink.DeadLetterTopic(j.Topic("absent")), sink.CreateTopics())
		j.mustFail(true, "dead letters", j.Topic("absent"), "does not exist")
	})
	t.Run("too large", func(t *testing.T) {
		j := newJob(t)
		j.write(j.messages(connector.Message{Data: make([]byte, 10_000_000)}), sink.DeadLetterTopic(j.Topic("dead")))
		j.mustFail(true, "10000000 bytes of data is too large for dead-letter topic", "Failed output")
	})
	t.Run("too large for the topic's name", func(t *testing.T) {
		j := newJob(t)
		j.write(j.messages(filling(j.Topic("out"), connector.Message{Topic: j.Topic("other")}, 0)), sink.DeadLetterTopic(j.Topic("dead")))
		j.mustFail(true, "too large for dead-letter topic", "whose full name is no longer")
	})
}

func TestWriteDeadLetters(t *testing.T) {
	j := newJob(t)
	want := connector.Failure{Message: connector.Message{Data: []byte("{"), ID: "1"}, Reason: connector.Undecodable, Detail: "cut short"}
	sink.WriteDeadLetters(j.scope, j.Topic("dead"), beam.Create(j.scope, want), sink.Connect(j.Connection()))
	j.mustRun()
	if diff := cmp.Diff(want, j.records(1)[0]); diff != "" {
		t.Error(diff)
	}
}

func TestMessagesForAMissingTopicFailAlone(t *testing.T) {
	j := newJob(t)
	messages := numbered(152) // More in a row than MaxRefusals.
	for i := 1; i < 151; i++ {
		messages[i].Topic = j.Topic("absent")
	}
	j.write(j.messages(messages...), sink.DeadLetterTopic(j.Topic("dead")))
	j.mustRun()
	j.expect("out-sub", "00000", "00151")
	for _, f := range j.records(150) {
		if f.Reason != connector.Refused || f.Message.Topic != j.Topic("absent") || !strings.Contains(f.Detail, "does not exist") {
			t.Fatalf("%+v", f)
		}
	}

	placeless := newJobOn(t, j.Kit)
	placeless.write(placeless.messages(messages[1]))
	placeless.mustFail(true, j.Topic("absent"), "does not exist")
}

func TestADecodedDeadLetterSurvivesAShuffle(t *testing.T) {
	j := newJob(t)
	at := time.Unix(1_700_000_000, 5).UTC()
	want := sink.DeadLetter{FailedAt: at, Failure: connector.Failure{
		Message: connector.Message{Data: []byte("{"), Attributes: map[string]string{"a": "b"}, ID: "1", PublishTime: at},
		Reason:  connector.Undecodable, Detail: "cut short",
	}}
	letters, _ := source.Decode(j.scope, sink.DecodeDeadLetter, j.messages(deadletter.Encode(want.Failure, at)))
	j.watch(beam.Reshuffle(j.scope, letters))
	j.mustRun()
	if diff := cmp.Diff(want, j.seen[0].element); diff != "" {
		t.Error(diff)
	}
}
