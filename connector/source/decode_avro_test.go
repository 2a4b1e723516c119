package source_test

import (
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/message/schema"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// payment has the fields of the second of paymentRevisions.
type payment struct {
	ID       int64     `avro:"id"`
	Amount   *big.Rat  `avro:"amount"`
	At       time.Time `avro:"at"`
	Currency string    `avro:"currency"`
	Note     *string   `avro:"note"`
}

// Each revision adds its field in front, so that none can pass for another.
var paymentRevisions = func() (revisions []string) {
	fields := ""
	for _, added := range []string{
		`{"name":"id","type":"long"},{"name":"amount","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
		 {"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}}`,
		`{"name":"currency","type":{"type":"enum","name":"Currency","symbols":["USD","EUR"]},"default":"EUR"},{"name":"note","type":["null","string"],"default":null},`,
		`{"name":"channel","type":"string","default":"shop"},`,
	} {
		fields = added + fields
		revisions = append(revisions, `{"type":"record","name":"Payment","namespace":"shop","fields":[`+fields+`]}`)
	}
	return revisions
}()

func init() {
	beam.RegisterType(reflect.TypeFor[payment]())
	beam.RegisterType(reflect.TypeFor[connector.Decoded[payment]]())
	register.Function1x1(describePayment)
}

func describePayment(d connector.Decoded[payment]) connector.Message {
	p, note := d.Value, "no note"
	if p.Note != nil {
		note = *p.Note
	}
	d.Data = fmt.Appendf(nil, "%d: %s %s at %d, %s", p.ID, p.Amount.FloatString(2), p.Currency, p.At.UnixMilli(), note)
	return d.Message
}

// paymentJob reads from the subscription sub of kit.
func paymentJob(t *testing.T, kit *pubsubtest.Kit, sub string) *job {
	j := &job{Kit: kit, t: t, sub: sub}
	j.pipeline, j.scope = beam.NewPipelineWithRoot()
	return j
}

// recordPayments decodes n messages.
func (j *job) recordPayments(n int, options ...source.AvroOption) {
	values, failures := source.DecodeAvro[connector.Decoded[payment]](j.scope, j.read(source.StopAfter(n)), options...)
	j.record(beam.ParDo(j.scope, describePayment, values))
	sink.WriteDeadLetters(j.scope, j.Topic("dead"), failures, sink.Connect(j.Connection()))
}

func encodePayment(t *testing.T, revision int, plain string, e connector.Encoding) connector.Message {
	t.Helper()
	s, err := schema.Parse(paymentRevisions[revision])
	var data []byte
	if err == nil {
		data, err = s.FromJSON([]byte(plain), e)
	}
	if err != nil {
		t.Fatal(err)
	}
	return connector.Message{Data: data}
}

func TestThreeRevisionsInOneSubscriptionOfGooglesEmulator(t *testing.T) {
	t.Parallel()
	kit := pubsubtest.New(t, pubsubtest.Emulator(),
		pubsubtest.AvroTopic("BINARY", pubsubtest.Binary, paymentRevisions[0], "BINARY-sub"),
		pubsubtest.AvroTopic("JSON", pubsubtest.JSON, paymentRevisions[0], "JSON-sub"))
	for _, e := range []connector.Encoding{connector.BinaryEncoding, connector.JSONEncoding} {
		for revision, plain := range []string{
			`{"id":9007199254740993,"amount":12.34,"at":1000}`,
			`{"id":2,"amount":-0.5,"at":2000,"currency":"USD","note":"é"}`,
			`{"id":3,"amount":7,"at":3000,"currency":"USD","channel":"phone"}`,
		} {
			if revision > 0 {
				if _, err := kit.CommitSchema(string(e), paymentRevisions[revision]); err != nil {
					t.Fatal(err)
				}
			}
			kit.Publish(string(e), encodePayment(t, revision, plain, e))
		}
		j := paymentJob(t, kit, string(e)+"-sub")
		// The decoder finds its read's connection across a shuffle, and its values cross one.
		values, _ := source.DecodeAvro[connector.Decoded[payment]](j.scope, beam.Reshuffle(j.scope, j.read(source.StopAfter(3))))
		j.record(beam.ParDo(j.scope, describePayment, beam.Reshuffle(j.scope, values)))
		j.mustRun()

		want := []string{"2: -0.50 USD at 2000, é", "3: 7.00 USD at 3000, no note", "9007199254740993: 12.34 EUR at 1000, no note"}
		revisions := map[string]bool{}
		for _, s := range j.sightings() {
			revisions[s.Attributes["googclient_schemarevisionid"]] = true
		}
		if got := slices.Sorted(slices.Values(j.texts())); !slices.Equal(got, want) || len(revisions) != 3 {
			t.Errorf("%s: read %q by %d revisions, want %q by 3", e, got, len(revisions), want)
		}
	}
}

// newPaymentKit has one payment in "payments-sub".
func newPaymentKit(t *testing.T) *pubsubtest.Kit {
	t.Parallel()
	kit := pubsubtest.New(t, pubsubtest.AvroTopic("payments", pubsubtest.Binary, paymentRevisions[1], "payments-sub"), pubsubtest.Topic("dead", "dead-sub"))
	kit.Publish("payments", encodePayment(t, 1, `{"id":1,"amount":2,"at":3}`, connector.BinaryEncoding))
	return kit
}

const onePayment = "1: 2.00 EUR at 3, no note"

func TestAFailedFetchMakesNoDeadLetter(t *testing.T) {
	kit := newPaymentKit(t)
	denial := kit.LeastRoles()
	j := paymentJob(t, kit, "payments-sub")
	j.recordPayments(1)
	wantError(t, j.run(pipelines.Restarts(-1)), "pubsub.schemas.get", "roles/pubsub.viewer", "source.Schema")
	denial.Heal()

	outage := kit.Refuse(pubsubtest.Method(broker.GetSchema), codes.Unavailable, pubsubtest.Times(3))
	j.mustRun()
	if got, dead := j.texts(), kit.Drain("dead-sub"); !slices.Equal(got, []string{onePayment}) || len(dead) > 0 || outage.Hits() != 3 {
		t.Errorf("read %q, with %d dead letters after %d failed fetches", got, len(dead), outage.Hits())
	}
}

func TestAGivenSchemaWorksWithTheLeastRoles(t *testing.T) {
	kit := newPaymentKit(t)
	kit.LeastRoles()
	j := paymentJob(t, kit, "payments-sub")
	j.recordPayments(1, source.Schema(connector.Schema{Definition: paymentRevisions[1]}))
	if j.mustRun(); !slices.Equal(j.texts(), []string{onePayment}) {
		t.Errorf("read %q", j.texts())
	}
}

func TestABadAvroPayloadFailsAlone(t *testing.T) {
	kit := newPaymentKit(t)
	if err := kit.CreateSubscription("mixed", "mixed-sub"); err != nil {
		t.Fatal(err)
	}
	good := kit.Await("payments-sub", 1)[0]
	kit.Publish("mixed", connector.Message{Data: []byte("\x00\x02\xfe\xff\xff\xff\x0f"), Attributes: good.Attributes}, connector.Message{Data: good.Data}, good)
	j := paymentJob(t, kit, "mixed-sub")
	j.recordPayments(3)
	j.mustRun()
	dead := ""
	for _, m := range kit.Await("dead-sub", 2) {
		dead += fmt.Sprint(string(m.Data), m.Attributes)
	}
	if !slices.Equal(j.texts(), []string{onePayment}) || !strings.Contains(dead, "field note: the value claims") || !strings.Contains(dead, "names no schema") {
		t.Errorf("read %q, with the dead letters %q", j.texts(), dead)
	}
}

func TestWrongAvroOptionsPanic(t *testing.T) {
	_, s := beam.NewPipelineWithRoot()
	read := func(emulator string) beam.PCollection {
		return source.Read(s, "projects/p/subscriptions/sub", source.Connect(connector.Connection{Emulator: emulator}))
	}
	one, both := read("127.0.0.1:1"), beam.Flatten(s, read("127.0.0.1:1"), read("127.0.0.1:2"))
	given := func(definition string, e connector.Encoding) func() {
		return func() {
			source.DecodeAvro[payment](s, one, source.Schema(connector.Schema{Definition: definition, Encoding: e}))
		}
	}
	for want, build := range map[string]func(){
		"not an Avro schema":    given("{", ""),
		"source.DecodeProto":    given("message A {}", ""),
		"neither BINARY":        given(paymentRevisions[0], "XML"),
		"zero value":            func() { source.DecodeAvro[payment](s, one, source.AvroOption{}) },
		"different connections": func() { source.DecodeAvro[payment](s, both) },
		"FetchSchemas: ": func() {
			source.DecodeAvro[payment](s, both, source.FetchSchemas(connector.Connection{Emulator: "nowhere"}))
		},
	} {
		func() {
			defer func() { wantError(t, fmt.Errorf("%v", recover()), "source.DecodeAvro", want) }()
			build()
		}()
	}
}
