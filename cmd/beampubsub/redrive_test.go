package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

const redrive = "redrive --subscription dead-sub --until-idle 1s "

func (w world) subscriberClient() pubsubpb.SubscriberClient {
	conn, err := dial.Open(w.Connection())
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { conn.Close() })
	return pubsubpb.NewSubscriberClient(conn)
}

// newFailingWorld has a reader of src-sub that hands back all that it gets, until
// the service has made dead letters of the messages.
func newFailingWorld(t *testing.T, sent []connector.Message, options ...pubsubtest.Option) (w world, stopFailing func()) {
	t.Parallel()
	w = world{pubsubtest.New(t, append(options, pubsubtest.Topic("dead", "dead-sub"),
		pubsubtest.Subscription("src", "src-sub", pubsubtest.DeadLetterPolicy("dead", 5)), pubsubtest.Subscription("src", "other-sub"))...), t}
	w.Publish("src", sent...)
	expectSame(t, w.Await("other-sub", len(sent)), sent)
	client, name := w.subscriberClient(), w.Subscription("src-sub")
	ctx, stopFailing := context.WithCancel(t.Context())
	go func() {
		for ctx.Err() == nil {
			pulled, _ := client.Pull(ctx, &pubsubpb.PullRequest{Subscription: name, MaxMessages: 100})
			for _, m := range pulled.GetReceivedMessages() {
				_, _ = client.ModifyAckDeadline(ctx, &pubsubpb.ModifyAckDeadlineRequest{Subscription: name, AckIds: []string{m.AckId}})
			}
		}
	}()
	return w, stopFailing
}

func TestTheServicesDeadLettersGoBackToTheirTopic(t *testing.T) {
	sent := append(numbered(3), numbered(1)...) // Equal messages are not copies of each other.
	w, stopFailing := newFailingWorld(t, sent)
	w.Eventually("the dead letters", func() bool { return w.Stats("dead-sub").Backlog == len(sent) })
	stopFailing()

	roles := w.LeastRoles()
	expect(t, w.run(exitFailed, redrive, ""), exitFailed, "4 topic unknown", "pubsub.subscriptions.get", "--topic")
	roles.Heal()

	expect(t, w.run(exitClean, redrive+"--rate 4 --shutdown-timeout 1s", ""), exitClean, "other subscriptions will see it again", "acked 4")
	expectSame(t, w.Drain("other-sub"), sent)
}

func TestRedriveDoesNotChaseWhatTheServiceSendsBack(t *testing.T) {
	for name, options := range map[string][]pubsubtest.Option{"pubsubtest": nil, "emulator": {pubsubtest.Emulator()}} {
		t.Run(name, func(t *testing.T) {
			w, _ := newFailingWorld(t, numbered(1), options...)
			p := w.start("redrive --subscription dead-sub")
			p.AwaitStderr("has failed again")
			p.Signal(syscall.SIGTERM)
			expect(t, p.Wait(soon), exitFailed, "published 1,", "1 failed again")
			expectSame(t, w.Drain("other-sub"), numbered(1))
		})
	}
}

// failed publishes a record for each reason, of a message that has it as its data.
func (w world) failed(m connector.Message, reasons ...connector.Reason) {
	for _, reason := range reasons {
		m.Data = []byte(reason)
		w.Publish("dead", deadletter.Encode(connector.Failure{Message: m, Reason: reason}, time.Now()))
	}
}

func TestADryRunCountsWhatARedriveThenPublishes(t *testing.T) {
	w := newWorld(t)
	w.failed(connector.Message{Subscription: w.Subscription("src-sub")}, connector.Undecodable, connector.Undecodable, connector.Unprocessable)
	w.failed(connector.Message{Subscription: w.Subscription("src-sub"), Topic: w.Topic("dst")}, connector.Refused)
	w.failed(connector.Message{}, "\x1b[2J")

	r := w.run(exitClean, "redrive --subscription dead-sub --dry-run", "")
	want := fmt.Sprintf(`COUNT CAUSE TOPIC WOULD 2 undecodable %[1]s be published 1 \x1b[2J - stay: topic unknown 1 refused %[2]s be published 1 unprocessable %[1]s be published`, w.Topic("src"), w.Topic("dst"))
	if s := w.Stats("dead-sub"); strings.Join(strings.Fields(r.Stdout), " ") != want || s.Backlog != 5 || s.Outstanding != 0 || w.Calls(pubsubtest.Publish) != 0 {
		t.Errorf("%+v\n%v", s, r)
	}

	expect(t, w.run(exitFailed, redrive, ""), exitFailed, "1 of the records")
	expectSame(t, w.Drain("src-sub"), pubsubtest.Text("undecodable", "undecodable", "unprocessable"))
	expectSame(t, w.Drain("dst-sub"), pubsubtest.Text("refused"))
}

func TestBareLettersAreShownAndRedriven(t *testing.T) {
	w := newWorld(t)
	var sent []connector.Message
	for _, size := range []int{9_999_750, 9_999_925} { // The second has room for no mark.
		m := connector.Message{Data: bytes.Repeat([]byte("x"), size), Attributes: map[string]string{"k": "v"}, OrderingKey: "key"}
		sent = append(sent, m)
		m.Subscription = w.Subscription("src-sub")
		letter, bare, err := deadletter.For(w.Topic("dead"), connector.Failure{Message: m, Reason: connector.Undecodable}, time.Now())
		if err != nil || !bare {
			t.Fatal(bare, err)
		}
		w.Publish("dead", letter)
	}
	shown := strings.Fields(w.run(exitClean, "tail --subscription dead-sub --max 2", "").Stdout)
	if slices.Sort(shown); !slices.Equal(shown, pubsubtest.Payloads(sent)) {
		t.Errorf("tail showed %.20q", shown)
	}
	expect(t, w.run(exitFailed, redrive, ""), exitFailed, "published 1,", "1 topic unknown", "--topic")
	expectSame(t, w.Drain("src-sub"), sent[:1])
	w.run(exitClean, redrive+"--topic src", "")
	expectSame(t, w.Drain("src-sub"), sent[1:])
}

func TestWhatAFilterLeavesOutOfARedriveStays(t *testing.T) {
	w := newWorld(t)
	english := map[string]string{"lang": "en"}
	w.failed(connector.Message{Topic: w.Topic("dst"), Attributes: english}, connector.Refused, connector.Invalid)
	w.failed(connector.Message{Topic: w.Topic("dst")}, connector.Refused)
	w.Publish("dead", numbered(1)...)

	args := append(w.args(redrive), "--filter", `attributes.lang = "en" AND attributes.dead_letter_reason = "refused"`)
	expect(t, testbinary.Run(t, "", args...), exitClean, "acked 1,", "filtered out 3")
	expectSame(t, w.Drain("dst-sub"), []connector.Message{{Data: []byte("refused"), Attributes: english}})
	if s := w.Stats("dead-sub"); s.Backlog != 3 || s.Outstanding != 0 {
		t.Errorf("%+v", s)
	}
}

func TestManyMessagesThatAreNoRecordsMakeAFewLines(t *testing.T) {
	w := newWorld(t)
	w.Publish("dead", numbered(5000)...)
	if r := expect(t, w.run(exitFailed, redrive, ""), exitFailed, "5000 not readable"); strings.Count(r.Stderr, "\n") > 8 {
		t.Error(r)
	}
}

// The file was written by the encoder of the first release, and must never change.
func TestRecordsOfTheFirstReleaseAreRedriven(t *testing.T) {
	w := newWorld(t)
	w.run(exitClean, "publish --topic dead --format jsonl testdata/dead-letters-v1.jsonl", "")

	expect(t, w.run(exitFailed, redrive, ""), exitFailed, "1 never a message, 1 refused again, 1 topic unknown")
	expectSame(t, w.Drain("dst-sub"), []connector.Message{
		{Data: []byte("\x00\xff\nsecond line\r\n"), Attributes: map[string]string{"lang": "<é>", "empty": ""}, OrderingKey: "clé"},
		{Attributes: map[string]string{"only": "attributes"}},
	})
	w.run(exitFailed, redrive+"--topic src", "")
	expectSame(t, w.Drain("src-sub"), pubsubtest.Text(`{"id":`))
}
