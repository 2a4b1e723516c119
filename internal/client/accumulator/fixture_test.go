package accumulator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

const testTopic = "projects/p/topics/out"

var (
	errExpired = errors.New("expired")
	errOutage  = errors.New("outage")
	errDenied  = errors.New("denied")
	errBad     = errors.New("bad message")
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

func testConfig() Config {
	return Config{
		Topic: testTopic, BatchMessages: 1000, BatchBytes: 1e6, Linger: time.Millisecond, MaxInFlight: 256,
		Budget: 32 << 20, DeliveryTimeout: time.Minute, MaxRefusals: 100,
		Expired: func(_ string, cause error) error { return errors.Join(errExpired, cause) },
	}
}

func parse(request Request) *pubsubpb.PublishRequest {
	var parsed pubsubpb.PublishRequest
	whole := request.Body.Materialize()
	if err := proto.Unmarshal(whole, &parsed); err != nil {
		panic(err)
	}
	if len(whole) != request.Bytes || len(parsed.Messages) != request.Messages || parsed.Topic != request.Topic {
		panic(fmt.Sprintf("a request of %d bytes and %d messages for %s is described as %d, %d and %s",
			len(whole), len(parsed.Messages), parsed.Topic, request.Bytes, request.Messages, request.Topic))
	}
	return &parsed
}

func payloads(request Request) []string {
	var all []string
	for _, m := range parse(request).Messages {
		all = append(all, string(m.Data))
	}
	return all
}

// verdictOn refuses a request with a payload that begins with "bad". A message's
// ID is its payload.
func verdictOn(payloads []string) Reply {
	if slices.ContainsFunc(payloads, func(p string) bool { return strings.HasPrefix(p, "bad") }) {
		return Reply{Verdict: Refused, Err: errBad}
	}
	return Reply{Verdict: Accepted, IDs: payloads}
}

// fixture is an accumulator in fake time, whose calls are recorded.
type fixture struct {
	*Accumulator
	t *testing.T

	// answer may be replaced before the first append.
	answer func(ctx context.Context, request Request) Reply

	recording sync.Mutex
	calls     [][]string
	accepted  []string
}

func inFakeTime(t *testing.T, change func(*Config), test func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, answer: func(_ context.Context, r Request) Reply { return verdictOn(payloads(r)) }}
		config := testConfig()
		config.Send = f.record
		if change != nil {
			change(&config)
		}
		f.Accumulator = New(config)
		test(t, f)
		f.Abort()
		synctest.Wait()
	})
}

func (f *fixture) record(ctx context.Context, request Request) Reply {
	sent := payloads(request)
	f.recording.Lock()
	f.calls = append(f.calls, sent)
	f.recording.Unlock()
	reply := f.answer(ctx, request)
	if reply.Verdict == Accepted {
		f.recording.Lock()
		f.accepted = append(f.accepted, sent...)
		f.recording.Unlock()
	}
	return reply
}

// hold makes each call wait for a token from the channel, or for its end.
func (f *fixture) hold() chan struct{} {
	gate := make(chan struct{})
	f.answer = func(ctx context.Context, request Request) Reply {
		select {
		case <-gate:
			return verdictOn(payloads(request))
		case <-ctx.Done():
			return Reply{Verdict: Retry, Err: ctx.Err()}
		}
	}
	return gate
}

func (f *fixture) try(b *Group, key, payload string) error {
	return b.Append(f.t.Context(), &connector.Message{Data: []byte(payload), OrderingKey: key}, nil, payload)
}

func (f *fixture) put(b *Group, key string, payloads ...string) {
	f.t.Helper()
	for _, payload := range payloads {
		if err := f.try(b, key, payload); err != nil {
			f.t.Fatal(err)
		}
	}
}

func (f *fixture) expectWait(b *Group, want error) {
	f.t.Helper()
	if err := b.Wait(f.t.Context()); !errors.Is(err, want) {
		f.t.Errorf("Wait returned %v, want %v", err, want)
	}
}

func (f *fixture) expectCalls(want string) {
	f.t.Helper()
	synctest.Wait()
	f.recording.Lock()
	defer f.recording.Unlock()
	if got := fmt.Sprint(f.calls); got != want {
		f.t.Fatalf("the calls are %s, want %s", got, want)
	}
}

func (a *Accumulator) used() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.budget.used
}

func expectEmpty(t *testing.T, a *Accumulator) {
	t.Helper()
	synctest.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.lanes)+len(a.bundles)+len(a.budget.blocked)+a.batches+a.senders+a.budget.used != 0 {
		t.Errorf("left: %d lanes, %d bundles, %d blocked, %d batches, %d senders, %d bytes",
			len(a.lanes), len(a.bundles), len(a.budget.blocked), a.batches, a.senders, a.budget.used)
	}
	if gauge := metrics.Value(a.metrics.BudgetUsed); gauge != 0 {
		t.Errorf("the gauge of the budget is left at %v", gauge)
	}
}

func isPoison(err error) bool {
	_, ok := errors.AsType[*PoisonError](err)
	return ok
}
