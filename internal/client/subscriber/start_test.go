package subscriber

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func (r *rig) wantPermanent(within time.Duration, text string) {
	r.t.Helper()
	_, _ = r.Take()
	r.pass(within)
	if _, err := r.Take(); !errs.IsPermanent(err) || !strings.Contains(err.Error(), text) {
		r.t.Errorf("got %v, want a permanent error with %q", err, text)
	}
}

func TestANewSubscriptionMayBeUnknownForAWhile(t *testing.T) {
	wanted := &pubsubpb.Subscription{Topic: topic}
	withRig(t, Config{Create: wanted}, wanted, func(r *rig) {
		r.must(r.broker.DeleteSubscription(r.name))
		time.AfterFunc(10*time.Second, r.broker.Inject(broker.Rule{Method: broker.StreamingPull, Refuse: codes.NotFound}).Heal)
		r.broker.Inject(broker.Rule{Method: broker.Acknowledge, Refuse: codes.NotFound, Times: 1})
		r.takeAll()
		r.publish(1)
		r.want(r.readFor(time.Minute) == 1 && r.stats().Acked == 1, "the message, acked")
		r.must(r.broker.DeleteSubscription(r.name))
		r.wantPermanent(time.Second, "does not exist")
	})
}

func TestCredentialsMayFailUntilTheFirstAnswerIsDue(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		time.AfterFunc(firstAnswerWithin-time.Second, r.broker.Inject(broker.Rule{Refuse: codes.Unauthenticated}).Heal)
		r.publish(1)
		r.want(r.readFor(time.Minute) == 1, "the message")
	})
	withRig(t, Config{}, nil, func(r *rig) {
		r.broker.Inject(broker.Rule{Refuse: codes.Unauthenticated})
		r.wantPermanent(firstAnswerWithin+time.Second, "gcloud auth")
	})
}

// logLines collects what is logged during a test.
type logLines struct {
	mu   sync.Mutex
	text strings.Builder
}

func captureLog(t *testing.T) *logLines {
	lines, before := new(logLines), slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(lines, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return lines
}

func (l *logLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logLines) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func TestADeletedTopicIsWarnedOfOnce(t *testing.T) {
	log := captureLog(t)
	withRig(t, Config{}, nil, func(r *rig) {
		r.readFor(time.Minute)
		r.want(log.count(deletedTopic) == 0 && r.broker.Calls(broker.GetSubscription) == 1, "one look, and no warning")
		r.must(r.broker.DeleteTopic(topic))
		r.readFor(3 * topicCheckEvery)
		r.want(log.count(deletedTopic) == 1, "one warning")
	})
}
