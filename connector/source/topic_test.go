package source_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/pipelines"
)

// readTopic starts a new pipeline, as the next run of a program does. It returns
// the read, and the subscription that it would make.
func (j *job) readTopic(options ...source.Option) (beam.PCollection, string) {
	j.pipeline, j.scope = beam.NewPipelineWithRoot()
	messages := source.Read(j.scope, j.Topic("orders"), append(options, source.Connect(j.Connection()))...)
	plan, _ := ackplan.Make(j.pipeline, ackplan.Settings{})
	return messages, plan.Sources[0].Describe().Name
}

func TestTheNextRunReadsWhatAStopLeftOfATopic(t *testing.T) {
	j, state := newJob(t), pipelines.StateDir(t.TempDir())
	messages, name := j.readTopic(source.FlowControl(10, 1<<20))
	j.record(messages)
	stop := j.start(state)
	j.awaitSubscription(name)
	j.Publish("orders", numbered(1000)...)
	j.awaitSeen(1)
	stop()
	if seen := len(j.sightings()); seen == 1000 {
		t.Fatal("the stop left nothing unread")
	}

	messages, _ = j.readTopic(source.StopWhenIdle(2 * time.Second))
	j.record(messages)
	j.mustRun(state)
	if distinct := slices.Compact(slices.Sorted(slices.Values(j.texts()))); len(distinct) != 1000 {
		t.Errorf("the two runs saw %d of 1000 messages", len(distinct))
	}
	if _, err := j.admin().GetSubscription(t.Context(), &pubsubpb.GetSubscriptionRequest{Subscription: name}); status.Code(err) != codes.NotFound {
		t.Errorf("looking for the drained subscription gave %v", err)
	}
}

func TestAWindowedReadOfATopicFiresAtAStopAndFindsItsFolderAgain(t *testing.T) {
	j, root := newJob(t), t.TempDir()
	for run := 1; run <= 2; run++ {
		messages, name := j.readTopic()
		j.recordWindows(beam.WindowInto(j.scope, window.NewFixedWindows(30*time.Minute), beam.ParDo(j.scope, recordAndPass, messages)))
		stop := j.start(pipelines.StateDir(root))
		if run == 1 {
			j.awaitSubscription(name)
		}
		j.Publish("orders", numbered(1)...)
		j.awaitSeen(run)
		stop()
	}
	if folders, _ := filepath.Glob(filepath.Join(root, "job-*")); len(folders) != 1 || j.inWindows() != 2 {
		t.Errorf("%d messages were in windows, and the folders are %q", j.inWindows(), folders)
	}
}

func TestAShuffleWithoutWindowsTouchesNoDisk(t *testing.T) {
	j, root := newJob(t), filepath.Join(t.TempDir(), "state")
	j.Publish("orders", numbered(1)...)
	j.record(beam.Reshuffle(j.scope, j.read(source.StopAfter(1))))
	j.mustRun(pipelines.StateDir(root))
	if _, err := os.Stat(root); err == nil {
		t.Error("the state folder was made")
	}
}
