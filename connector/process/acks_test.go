package process_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() { register.Function2x0(dropSome) }

func dropSome(m connector.Message, emit func(connector.Message)) {
	if !strings.HasPrefix(string(m.Data), "drop") {
		emit(m)
	}
}

// startWithSlowCall returns once the call for the text "slow" has begun. It lasts until finish is called.
func (j *job) startWithSlowCall(messages beam.PCollection) (finish func(), stop func() error) {
	var begun atomic.Bool
	release := make(chan struct{})
	j.relay(messages, func(ctx context.Context, text string) error {
		if text != "slow" {
			return nil
		}
		begun.Store(true)
		return block(ctx, release)
	})
	stop = j.start()
	j.Eventually("the slow call", begun.Load)
	return func() { close(release) }, stop
}

// passOthers sends messages of another key, one after the ack of the other, so that earlier turns are over.
func (j *job) passOthers(texts ...string) {
	for _, text := range texts {
		acked := j.Stats("in-sub").Acked
		j.Publish("input", keyed("other", text)...)
		j.Eventually(text+" is acked", func() bool { return j.Stats("in-sub").Acked > acked })
	}
}

func TestACopyIsNotAckedWhileItsFirstCallIsUnfinished(t *testing.T) {
	j := newJob(t, pubsubtest.Ordered())
	j.Publish("input", keyed("a", "slow")...)
	finish, stop := j.startWithSlowCall(j.read(source.IDAttribute("id")))
	j.ExpireLeases()
	j.Eventually("a copy", func() bool { return j.Stats("in-sub").Redelivered > 0 })
	j.passOthers("1", "2", "3")
	if stats := j.Stats("in-sub"); stats.Backlog == 0 || stats.Acked > 3 {
		t.Fatalf("a kill now would lose the message: %+v", stats)
	}
	finish()
	j.AwaitAcked("in-sub")
	j.mustStop(stop)
	j.want("out-sub", "slow", "1", "2", "3")
}

func TestReadingGoesOnAfterAStreamEndsDuringASlowCall(t *testing.T) {
	j := newJob(t)
	j.Publish("input", pubsubtest.Text("slow")...)
	finish, stop := j.startWithSlowCall(j.read())
	j.EndStreams(codes.Unavailable)
	j.passOthers("1", "2")
	finish()
	j.AwaitAcked("in-sub")
	j.mustStop(stop)
	j.want("out-sub", "slow", "1", "2")
}

func TestADroppedMessageIsNotAckedAheadOfItsKey(t *testing.T) {
	j := newJob(t, pubsubtest.Ordered(), pubsubtest.ExactlyOnce())
	j.Publish("input", slices.Concat(keyed("a", "slow", "drop", "last"), keyed("b", "drop", "first"))...)
	finish, stop := j.startWithSlowCall(beam.ParDo(j.scope, dropSome, j.read()))
	j.awaitBacklog(3)
	j.passOthers("1", "2")
	acks := j.Calls(pubsubtest.Acknowledge)
	finish()
	j.AwaitAcked("in-sub")
	j.mustStop(stop)
	j.want("out-sub", "slow", "last", "first", "1", "2")
	if stats := j.Stats("in-sub"); stats.Redelivered > 0 || acks > 4 {
		t.Errorf("%d calls acked four messages, so some were refused: %+v", acks, stats)
	}
}
