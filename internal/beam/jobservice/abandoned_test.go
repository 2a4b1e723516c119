package jobservice

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func init() {
	register.Function2x1(refuse)
	register.Function3x0(waitFor)
	register.Emitter1[[]byte]()
	register.Emitter2[string, []byte]()
}

func refuse([]byte, func(string, []byte)) error { return errors.New("as the test asked") }

// waitFor has a keyed side input, which Beam opens only for a lookup. Its harness races
// with itself if it opens one while the job ends.
func waitFor([]byte, func(string) func(*[]byte) bool, func([]byte)) {}

func waiters() int { return strings.Count(stacks(true), "(*ElementManager).Bundles.func1(") }

func TestAFailedJobLetsGoOfItsElements(t *testing.T) {
	// The second impulse waits in Prism for a side input that never comes.
	p, s := beam.NewPipelineWithRoot()
	beam.ParDo(s, waitFor, beam.Impulse(s), beam.SideInput{Input: beam.ParDo(s, refuse, beam.Impulse(s))})

	// A job that runs meanwhile has a waiter too, which must be left alone.
	running, release := make(chan struct{}), make(chan struct{})
	bystander := submit(t, embedded(t), oneStep(), Options{}, func(context.Context) error {
		close(running)
		<-release
		return nil
	})
	<-running
	before := waiters()
	const jobs = 30 // Prism often happens to drop a job's elements by itself.
	for range jobs {
		if submit(t, embedded(t), p, Options{}, nil).Wait() == nil {
			t.Fatal("a failing job succeeded")
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if broker.Await(ctx, func() bool { return waiters() <= before }) != nil {
		t.Errorf("%d of %d failed jobs are still in memory", waiters()-before, jobs)
	}
	close(release)
	if err := bystander.Wait(); err != nil {
		t.Error(err)
	}
}

func TestEarlierAttemptsAreForgottenButForTheirMetrics(t *testing.T) {
	s, runs := embedded(t), beam.NewCounter("test", "runs")
	var result Result
	var ids []string
	for range 3 {
		job := submit(t, s, oneStep(), Options{}, func(ctx context.Context) error {
			runs.Inc(ctx, 1)
			return nil
		})
		result.Add(s, job.ID())
		if err := job.Wait(); err != nil {
			t.Fatal(err)
		}
		ids = append(ids, job.ID())
	}
	for i, id := range ids {
		if _, err := s.jobs.GetState(t.Context(), &jobpb.GetJobStateRequest{JobId: id}); (err == nil) != (id == result.JobID()) {
			t.Errorf("attempt %d: %v", i, err)
		}
	}
	for range 2 {
		if got := result.Metrics().AllMetrics().Counters(); len(got) != 1 || got[0].Result() != 3 {
			t.Errorf("got %+v, want a count of 3", got)
		}
	}
}
