// Sessions publishes each visit of each user: their clicks, up to a pause. It runs
// on Flink, which keeps open visits through failures, stops and new builds, and
// counts no click twice. examples/README.md shows how to run it.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"reflect"
	"syscall"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

// Visit is what this pipeline publishes. A failure can publish one again,
// unchanged, so User and Start identify it.
type Visit struct {
	User   string    `json:"user"`
	Start  time.Time `json:"start"`
	Clicks int       `json:"clicks"`
}

// Workers find types and functions by name.
func init() {
	beam.RegisterType(reflect.TypeFor[Visit]())
	register.Function1x2(byUser)
	register.Function3x1(toVisit)
	register.Iter1[bool]()
}

// A click is a message whose data is the user's name.
func byUser(click connector.Message) (string, bool) { return string(click.Data), true }

func toVisit(w beam.Window, user string, next func(*bool) bool) Visit {
	visit := Visit{User: user, Start: w.(window.IntervalWindow).Start.ToTime().UTC()}
	for click := false; next(&click); {
		visit.Clicks++
	}
	return visit
}

func newPipeline(project string, pause time.Duration) *beam.Pipeline {
	p, s := beam.NewPipelineWithRoot()
	clicks := source.Read(s, "projects/"+project+"/subscriptions/clicks-sessions", source.RemoveRedeliveries())
	sessions := beam.GroupByKey(s, beam.WindowInto(s, window.NewSessions(pause), beam.ParDo(s, byUser, clicks)))
	sink.Write(s, "projects/"+project+"/topics/visits", beam.ParDo(s, toVisit, sessions), sink.EncodeJSON())
	return p
}

func main() {
	project := flag.String("project", os.Getenv("GOOGLE_CLOUD_PROJECT"), "the project of the topics and the subscription")
	jobEndpoint := flag.String("job-endpoint", "127.0.0.1:8099", "the HOST:PORT of Beam's job server")
	pause := flag.Duration("pause", 30*time.Second, "the pause that ends a visit")
	flag.Parse()
	if *project == "" {
		log.Fatal("set --project or GOOGLE_CLOUD_PROJECT")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	// The name lets every start find the running job, or its last state.
	flink := pipelines.Flink{JobEndpoint: *jobEndpoint, JobName: "sessions", Parallelism: 2}
	if err := pipelines.Run(ctx, newPipeline(*project, *pause), pipelines.OnFlink(flink)); err != nil {
		log.Fatal(err)
	}
}
