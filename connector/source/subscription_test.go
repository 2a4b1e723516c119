package source_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func (j *job) admin() pubsubpb.SubscriberClient {
	conn, err := dial.Open(j.Connection())
	if err != nil {
		j.t.Fatal(err)
	}
	j.t.Cleanup(func() { conn.Close() })
	return pubsubpb.NewSubscriberClient(conn)
}

func (j *job) awaitSubscription(name string) (sub *pubsubpb.Subscription) {
	admin := j.admin()
	j.Eventually("the subscription exists", func() bool {
		sub, _ = admin.GetSubscription(j.t.Context(), &pubsubpb.GetSubscriptionRequest{Subscription: name})
		return sub != nil
	})
	return sub
}

func TestWithNoStateFolderATopicsSubscriptionOutlivesRestartsButNotTheJob(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", pubsubtest.Text("before")...)
	j.hook = failOnce("during")
	j.record(source.Read(j.scope, j.Topic("orders"), source.Connect(j.Connection())))
	plan, _ := ackplan.Make(j.pipeline, ackplan.Settings{})
	name := plan.Sources[0].Describe().Name
	stop := j.start()
	if ttl := j.awaitSubscription(name).GetExpirationPolicy().GetTtl().AsDuration(); ttl != 24*time.Hour {
		t.Errorf("it expires after %v", ttl)
	}
	j.Publish("orders", pubsubtest.Text("during")...)
	j.awaitSeen(1)
	stop()
	_, err := j.admin().GetSubscription(t.Context(), &pubsubpb.GetSubscriptionRequest{Subscription: name})
	if status.Code(err) != codes.NotFound || !slices.Equal(j.texts(), []string{"during"}) {
		t.Errorf("saw %q, and looking for the subscription gave %v", j.texts(), err)
	}
}

func TestAMissingSubscriptionIsCreatedAsDescribed(t *testing.T) {
	j := newJob(t)
	j.record(source.Read(j.scope, j.Subscription("made"), source.Connect(j.Connection()), source.CreateIfMissing(source.Subscription{
		Topic: j.Topic("orders"), AckDeadline: time.Minute, Ordered: true, Filter: "attributes:a", Retention: time.Hour,
		DeadLetterTopic: j.Topic("orders"), MaxDeliveryAttempts: 9,
	})))
	j.start()
	sub := j.awaitSubscription(j.Subscription("made"))
	got := fmt.Sprint(sub.AckDeadlineSeconds, sub.EnableMessageOrdering, sub.MessageRetentionDuration.AsDuration(), sub.DeadLetterPolicy.GetMaxDeliveryAttempts(), sub.Filter)
	if got != "60 true 1h0m0s 9attributes:a" {
		t.Errorf("got %v", sub)
	}
}

func TestCreateIfMissingWithTheLeastRoles(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(1)...)
	j.LeastRoles()
	create := source.CreateIfMissing(source.Subscription{Topic: j.Topic("orders")})
	j.record(j.read(create, source.StopAfter(1)))
	j.mustRun()
	j.wantAllAckedOnce(1)

	j.pipeline, j.scope = beam.NewPipelineWithRoot()
	j.record(source.Read(j.scope, j.Subscription("absent"), source.Connect(j.Connection()), create))
	wantError(t, j.run(), "may not create it")
}

func TestSeek(t *testing.T) {
	j := newJob(t, pubsubtest.RetainAcked())
	name, snapshot := j.Subscription(j.sub), "projects/"+pubsubtest.Project+"/snapshots/second"
	j.Publish("orders", numbered(1)...)
	j.Await(j.sub, 1)
	_, err := j.admin().CreateSnapshot(t.Context(), &pubsubpb.CreateSnapshotRequest{Name: snapshot, Subscription: name})
	j.Publish("orders", numbered(1)...)
	j.Await(j.sub, 1)
	err = errors.Join(err, source.SeekToSnapshot(t.Context(), j.Connection(), name, snapshot))
	sinceSnapshot := j.Stats(j.sub).Backlog
	err = errors.Join(err, source.SeekToTime(t.Context(), j.Connection(), name, time.Now().Add(-time.Hour)))
	if sinceTime := j.Stats(j.sub).Backlog; err != nil || sinceSnapshot != 1 || sinceTime != 2 {
		t.Errorf("%d since the snapshot, %d since the time, and %v", sinceSnapshot, sinceTime, err)
	}
	wantError(t, source.SeekToSnapshot(t.Context(), j.Connection(), name, snapshot+"-absent"), "second-absent does not exist")
}

func TestMistakesPanicAtConstructionWithTheirNames(t *testing.T) {
	const name = "projects/p/subscriptions/orders"
	reading := func(name string, options ...source.Option) func(beam.Scope) {
		return func(s beam.Scope) { source.Read(s, name, options...) }
	}
	for want, build := range map[string]func(beam.Scope){
		"projects/PROJECT/subscriptions/NAME": reading("orders"),
		"Streams: 0":                          reading(name, source.Streams(0)),
		"FlowControl":                         reading(name, source.FlowControl(-1, 0)),
		"TimestampAttribute":                  reading(name, source.TimestampAttribute("")),
		"StrictTimestamps":                    reading(name, source.StrictTimestamps()),
		"named twice":                         reading(name, source.AlsoFrom(name)),
		"Connect":                             reading(name, source.Connect(connector.Connection{Emulator: "host"})),
		"CreateIfMissing: Retention":          reading(name, source.CreateIfMissing(source.Subscription{Topic: "projects/p/topics/top", Retention: time.Second})),
		"closure": func(s beam.Scope) {
			source.Decode(s, func(connector.Message) (string, error) { return "", nil }, source.Read(s, name))
		},
	} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %s", got)
				}
			}()
			build(beam.NewPipeline().Root())
		})
	}
}
