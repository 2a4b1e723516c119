// Activity sums up each user's visit, with state and a timer. A visit ends after
// a minute without a click, or after ten minutes. Its clicks are acknowledged only
// once it is published. examples/README.md shows how to run it.
package main

import (
	"cmp"
	"context"
	"flag"
	"log"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/gcpopts"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/x/beamx"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

const (
	pause        = time.Minute
	longestVisit = 10 * time.Minute
)

// Visit is what this pipeline publishes. A crash can repeat one: of a user's
// visits that end at the same time, keep the one with the most clicks.
type Visit struct {
	User   string    `json:"user"`
	Start  time.Time `json:"start"`
	End    time.Time `json:"end"`
	Clicks int       `json:"clicks"`
}

// Workers find types and functions by name.
func init() {
	beam.RegisterType(reflect.TypeFor[Visit]())
	beam.RegisterType(reflect.TypeFor[visitFn]())
	register.Function1x2(byUser)
}

// byUser reads a click: a message with the attribute "user", at its publish time.
func byUser(m connector.Message) (string, int64) {
	return m.Attributes["user"], m.EventTime.UnixMilli()
}

type visitFn struct {
	// Clicks has the times of a user's clicks that are in no published visit.
	Clicks state.Bag[int64]
	// Check fires once no more clicks can come before its time.
	Check timers.EventTime
}

func (fn *visitFn) ProcessElement(sp state.Provider, tp timers.Provider, _ string, click int64, _ func(Visit)) error {
	clicks, _, err := fn.Clicks.Read(sp)
	if err != nil {
		return err
	}
	fn.awaitFirstVisit(tp, append(clicks, click))
	return fn.Clicks.Add(sp, click)
}

func (fn *visitFn) OnTimer(sp state.Provider, tp timers.Provider, user string, _ timers.Context, emit func(Visit)) error {
	clicks, _, err := fn.Clicks.Read(sp)
	if err != nil || len(clicks) == 0 {
		return err
	}
	n, _ := firstVisit(clicks)
	emit(Visit{User: user, Start: time.UnixMilli(clicks[0]).UTC(), End: time.UnixMilli(clicks[n-1]).UTC(), Clicks: n})
	if err := fn.Clicks.Clear(sp); err != nil || n == len(clicks) {
		return err
	}
	fn.awaitFirstVisit(tp, clicks[n:])
	for _, click := range clicks[n:] {
		if err := fn.Clicks.Add(sp, click); err != nil {
			return err
		}
	}
	return nil
}

func (fn *visitFn) awaitFirstVisit(tp timers.Provider, clicks []int64) {
	_, over := firstVisit(clicks)
	fn.Check.Set(tp, over)
}

// firstVisit sorts clicks, which come in any order. It returns how many belong
// to the first visit, and when no further click can.
func firstVisit(clicks []int64) (n int, over time.Time) {
	slices.Sort(clicks)
	latest := clicks[0] + longestVisit.Milliseconds()
	end := latest
	for ; n < len(clicks) && clicks[n] < end; n++ {
		end = min(clicks[n]+pause.Milliseconds(), latest)
	}
	return n, time.UnixMilli(end)
}

func newPipeline(conn connector.Connection, project string, reading ...source.Option) *beam.Pipeline {
	p, s := beam.NewPipelineWithRoot()
	// This is how long visitFn may keep a click, so its ack waits for that.
	pipelines.Configure(s, pipelines.KeepElementsFor(longestVisit))
	clicks := source.Read(s, "projects/"+project+"/subscriptions/clicks-activity", append(reading, source.Connect(conn))...)
	visits := beam.ParDo(s, &visitFn{state.MakeBagState[int64]("clicks"), timers.InEventTime("check")}, beam.ParDo(s, byUser, clicks))
	sink.Write(s, "projects/"+project+"/topics/visits", visits, sink.Connect(conn), sink.EncodeJSON())
	return p
}

func main() {
	flag.Parse()
	beam.Init()
	project := cmp.Or(*gcpopts.Project, os.Getenv("GOOGLE_CLOUD_PROJECT"))
	if project == "" {
		log.Fatal("set --project or GOOGLE_CLOUD_PROJECT")
	}
	// The zero Connection is PUBSUB_EMULATOR_HOST if that is set, and otherwise Google Cloud.
	if err := beamx.Run(context.Background(), newPipeline(connector.Connection{}, project)); err != nil {
		log.Fatal(err)
	}
}
