package sink_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/pubsubtest"
	"github.com/beampubsub/beampubsub/residue"
)

func init() { register.Function1x2(failAtStop) }

// failAtStop fails its bundle while the message before is with the sink.
func failAtStop(m connector.Message) (connector.Message, error) {
	if string(m.Data) == "stop" {
		return m, errors.New("another step failed")
	}
	return m, nil
}

func TestResidue(t *testing.T) {
	hang := func(j *job) { j.budget = 300 * time.Millisecond; j.Hang(pubsubtest.Publish) }
	deny := func(j *job) { j.Refuse(pubsubtest.Publish, codes.PermissionDenied) }
	denyLate := func(j *job) { j.Refuse(pubsubtest.Publish, codes.Unavailable, pubsubtest.Times(3)); deny(j) }
	for name, c := range map[string]struct {
		payloads []string
		inject   func(*job)
		want     []string
	}{
		"a publish hangs":        {[]string{"a", "stop"}, hang, []string{"publisher_shutdowns_abandoned"}},
		"a dead letter hangs":    {[]string{"", "stop"}, hang, []string{"dead_letter_publisher_shutdowns_abandoned"}},
		"a publish fails late":   {[]string{"a", "stop"}, denyLate, []string{"publisher_failures_unreported"}},
		"a record fails late":    {[]string{"", "stop"}, denyLate, []string{"dead_letter_publisher_failures_unreported"}},
		"a bundle got the error": {[]string{"a"}, deny, nil},
		"the publish succeeds":   {[]string{"a", "stop"}, func(*job) {}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			residue.Reset()
			j := newJob(t)
			c.inject(j)
			j.write(beam.ParDo(j.scope, failAtStop, j.messages(pubsubtest.Text(c.payloads...)...)), sink.DeadLetterTopic(j.Topic("dead")))
			if j.run() == nil {
				t.Fatal("the job succeeded")
			}
			var got []string
			for _, count := range residue.Snapshot() {
				for range count.Value {
					got = append(got, strings.TrimSuffix(strings.TrimPrefix(count.Metric(), "beampubsub_"), "_total"))
				}
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
