package sink_test

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// The same cases run on both servers, since the sink encodes its own requests.
func TestWrite(t *testing.T) {
	for server, options := range map[string][]pubsubtest.Option{"in memory": nil, "Google's emulator": {pubsubtest.Emulator()}} {
		t.Run(server, func(t *testing.T) {
			kit := newJob(t, options...).Kit

			t.Run("messages arrive unchanged before the job ends", func(t *testing.T) {
				j := newJobOn(t, kit)
				want := connector.Message{Data: []byte("\x00\xff"), Attributes: map[string]string{"é": "ü", "empty": ""}, OrderingKey: "key"}
				j.write(j.messages(want))
				j.write(beam.Create(j.scope, "string"))
				j.write(beam.Create(j.scope, []byte("bytes")))
				j.mustRun()
				got := j.expect("out-sub", "\x00\xff", "string", "bytes")
				m := got[slices.IndexFunc(got, func(m connector.Message) bool { return m.OrderingKey == "key" })]
				if diff := cmp.Diff(want.Attributes, m.Attributes); diff != "" {
					t.Error(diff)
				}
			})

			t.Run("the largest legal message goes through a small budget", func(t *testing.T) {
				j := newJobOn(t, kit)
				largest := bytes.Repeat([]byte("x"), limits.RequestBytes-limits.FieldSize(len(j.Topic("out")))-10)
				j.write(j.messages(pubsubtest.Text("before", string(largest), "after")...), sink.MemoryBudget(1<<20))
				j.mustRun()
				j.expect("out-sub", "before", string(largest), "after")
			})

			t.Run("gzip", func(t *testing.T) {
				j := newJobOn(t, kit)
				j.write(j.messages(numbered(100)...), sink.Gzip())
				j.mustRun()
				j.expect("out-sub", pubsubtest.Payloads(j.input)...)
			})

			t.Run("a missing topic fails a job that has no element", func(t *testing.T) {
				j := newJobOn(t, kit)
				sink.Write(j.scope, j.Topic("absent"), j.messages(), sink.Connect(j.Connection()))
				j.mustFail(true, j.Topic("absent"), "does not exist")
			})

			t.Run("topics are created on request", func(t *testing.T) {
				j := newJobOn(t, kit)
				messages := []connector.Message{{Data: []byte("a")}, {Data: []byte("b"), Topic: j.Topic("new-dynamic")}}
				j.watch(sink.Write(j.scope, j.Topic("new-fixed"), j.messages(messages...), sink.Connect(j.Connection()), sink.CreateTopics()).Published())
				j.mustRun()
				if len(j.seen) != 2 {
					t.Errorf("published %v", j.seen)
				}
			})
		})
	}
}

func TestMessagesChooseTheirTopic(t *testing.T) {
	j := newJob(t, pubsubtest.Topic("other", "other-sub"))
	j.write(j.messages(connector.Message{Data: []byte("a")}, connector.Message{Data: []byte("b"), Topic: j.Topic("other")}))
	j.mustRun()
	j.expect("out-sub", "a")
	j.expect("other-sub", "b")
}

func TestKeysKeepTheirOrderThroughRetriesAndSplits(t *testing.T) {
	j := newJob(t)
	messages, want := numbered(600), map[string][]string{}
	for i := range messages {
		m := &messages[i]
		m.OrderingKey = fmt.Sprint("key", i%3)
		if i%50 == 7 {
			markBad(m)
		} else {
			want[m.OrderingKey] = append(want[m.OrderingKey], string(m.Data))
		}
	}
	outage := j.Refuse(pubsubtest.Publish, codes.Unavailable, pubsubtest.Times(4))
	j.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.Holding(isBad))
	j.write(j.messages(messages...), sink.Batch(20, 1000), sink.DropFailures())
	j.mustRun()

	got := map[string][]string{}
	for _, m := range append(j.Await("out-sub", 588), j.Drain("out-sub")...) {
		got[m.OrderingKey] = append(got[m.OrderingKey], string(m.Data))
	}
	if diff := cmp.Diff(want, got); diff != "" || outage.Hits() != 4 {
		t.Errorf("%d failed calls\n%s", outage.Hits(), diff)
	}
}

func TestIDAttributeSurvivesARetry(t *testing.T) {
	j := newJob(t)
	j.DropReply(pubsubtest.Publish, pubsubtest.Times(1))
	shared := map[string]string{"id": "stale"}
	j.write(j.messages(connector.Message{Data: []byte("a"), Attributes: shared}, connector.Message{Data: []byte("b"), Attributes: shared}),
		sink.IDAttribute("id"), sink.Linger(10*time.Second))
	j.mustRun()
	payloadOf := map[string]string{}
	for _, m := range j.expect("out-sub", "a", "a", "b", "b") {
		payloadOf[m.Attributes["id"]] = string(m.Data)
	}
	if len(payloadOf) != 2 || payloadOf["stale"] != "" || shared["id"] != "stale" {
		t.Errorf("IDs %v; the input's attributes %v", payloadOf, shared)
	}
}

func TestThePublisherRoleIsEnough(t *testing.T) {
	j := newJob(t)
	denial := j.LeastRoles()
	j.write(beam.Create(j.scope, "a"), sink.DeadLetterTopic(j.Topic("dead")))
	j.mustRun()
	j.expect("out-sub", "a")
	if denial.Hits() == 0 {
		t.Error("no call was denied")
	}
}

func TestFaultsOfTheSetUpAreNeverPoison(t *testing.T) {
	for name, c := range map[string]struct {
		code      codes.Code
		permanent bool
		want      string
	}{
		"missing topic": {codes.NotFound, true, "does not exist"},
		"no permission": {codes.PermissionDenied, true, "roles/pubsub.publisher"},
		"outage":        {codes.Unavailable, false, "sink.DeliveryTimeout"},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.meetBroker()
			j.Refuse(pubsubtest.Publish, c.code, pubsubtest.On("out"))
			j.write(beam.Create(j.scope, "a"), sink.DeadLetterTopic(j.Topic("dead")), sink.DeliveryTimeout(time.Second))
			j.mustFail(c.permanent, j.Topic("out"), c.want)
			j.expect("dead-sub")
		})
	}
}

func TestAnEndpointThatNeverAnswersIsPermanent(t *testing.T) {
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer mute.Close()
	j := newJob(t)
	// By a name that no broker of this process has answered under.
	address := strings.Replace(mute.Addr().String(), "127.0.0.1", "localhost", 1)
	j.write(beam.Create(j.scope, "a"), sink.Connect(connector.Connection{Emulator: address}), sink.DeliveryTimeout(300*time.Millisecond))
	j.mustFail(true, address, j.Topic("out"), "does not answer")
}

func TestTheCheckDoesNotHoldUpAStop(t *testing.T) {
	j := newJob(t)
	hang := j.Hang(pubsubtest.AnyMethod)
	// Were the check to wait, it would fail the job for want of an answer.
	j.write(j.messages(), sink.Connect(connector.Connection{Emulator: strings.Replace(j.Addr(), "127.0.0.1", "localhost", 1)}))
	workers, wait := j.start()
	j.Eventually("the check has begun", func() bool { return hang.Hits() > 0 })
	workers.Drain()
	if err := wait(); err != nil {
		t.Error(err)
	}
}

func TestMistakesPanicAtConstruction(t *testing.T) {
	const topic, dead = "projects/p/topics/out", "projects/p/topics/dead"
	_, s := beam.NewPipelineWithRoot()
	text, numbers, failures := beam.Create(s, "a"), beam.Create(s, 1), beam.Create(s, connector.Failure{})
	// An option is made here, outside the recover: only the transform may panic.
	with := func(option sink.Option) func() { return func() { sink.Write(s, topic, text, option) } }
	for want, build := range map[string]func(){
		"projects/PROJECT/topics/NAME":     func() { sink.Write(s, "out", text) },
		"is not valid":                     func() { sink.Write(s, topic, beam.PCollection{}) },
		"add sink.EncodeJSON":              func() { sink.Write(s, topic, numbers) },
		"keyed":                            func() { sink.Write(s, topic, beam.AddFixedKey(s, text), sink.EncodeJSON()) },
		"use sink.WriteDeadLetters":        func() { sink.Write(s, topic, failures) },
		"not a proto.Message":              func() { sink.Write(s, topic, numbers, sink.EncodeProto()) },
		"sink.EncodeJSON was given too":    func() { sink.Write(s, topic, numbers, sink.EncodeJSON(), sink.EncodeProto()) },
		"takes int":                        func() { sink.Write(s, topic, text, sink.Encode(encodeEven)) },
		"closure":                          with(sink.Encode(func(int) (connector.Message, error) { panic(s) })),
		"exclude each other":               func() { sink.Write(s, topic, text, sink.DropFailures(), sink.DeadLetterTopic(dead)) },
		"the sink's own topic":             func() { sink.Write(s, topic, text, sink.DeadLetterTopic(topic)) },
		`both "a"`:                         func() { sink.Write(s, topic, text, sink.IDAttribute("a"), sink.TimestampAttribute("a")) },
		"sink.Connect":                     func() { sink.Write(s, topic, text, sink.Connect(connector.Connection{Emulator: "nowhere"})) },
		"too little for retries":           func() { sink.Write(s, topic, text, sink.Linger(time.Minute)) },
		"sink.DeadLetterTopic":             with(sink.DeadLetterTopic("")),
		"sink.DeliveryTimeout":             with(sink.DeliveryTimeout(0)),
		"sink.MaxRefusals":                 with(sink.MaxRefusals(-1)),
		"sink.Batch: 1001":                 with(sink.Batch(1001, 1)),
		"sink.Batch: 10000001":             with(sink.Batch(1, 10_000_001)),
		"sink.Linger":                      with(sink.Linger(-1)),
		"sink.MemoryBudget":                with(sink.MemoryBudget(0)),
		"sink.IDAttribute":                 with(sink.IDAttribute("")),
		"reserves":                         with(sink.TimestampAttribute("goog-time")),
		"any letter case":                  with(sink.IDAttribute("Goog-id")),
		"sink.RateLimit":                   with(sink.RateLimit(0)),
		"is nil":                           with(nil),
		"must be connector.Failure":        func() { sink.WriteDeadLetters(s, dead, text) },
		"is not a topic name":              func() { sink.WriteDeadLetters(s, "", failures) },
		"sink.DropFailures does not apply": func() { sink.WriteDeadLetters(s, dead, failures, sink.DropFailures()) },
	} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("panicked with: %s", got)
				}
			}()
			build()
		})
	}
}
