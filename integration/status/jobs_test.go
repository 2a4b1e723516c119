package status

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/x/beamx"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/archive"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// The test binary is the job of this name if the first variable is set. The second has a job's one argument.
const jobVariable, argumentVariable = "STATUS_TEST_JOB", "STATUS_TEST_ARGUMENT"

func TestMain(m *testing.M) {
	build := jobs[os.Getenv(jobVariable)]
	if build == nil {
		os.Exit(m.Run())
	}
	beam.Init()
	p, s := beam.NewPipelineWithRoot()
	build(s)
	if err := beamx.Run(context.Background(), p); err != nil {
		log.Fatal(err)
	}
}

func init() {
	register.DoFn3x1[context.Context, connector.Message, func(connector.Message), error](&checkStock{})
	register.Emitter1[connector.Message]()
	register.Function1x2(byStore)
	register.Function2x1(toRow)
	register.Function2x2(measure)
	register.Function3x1(countGroup)
	register.Iter1[int]()
	register.DoFn3x0[context.Context, connector.Message, func(connector.Message)](&flush{})
	register.Function1x2(byID)
	register.Combiner1[int](&stuckSum{})
	beam.RegisterDoFn(&remind{})
	beam.RegisterFunction(timeOf)
}

const (
	orders = "projects/" + pubsubtest.Project + "/subscriptions/orders"
	totals = "projects/" + pubsubtest.Project + "/topics/totals"
	dead   = "projects/" + pubsubtest.Project + "/topics/dead"
)

var jobs = map[string]func(beam.Scope){
	"relay": func(s beam.Scope) { sink.Write(s, totals, source.Read(s, orders)) },
	"shop": func(s beam.Scope) {
		messages := source.Read(s, orders, source.DeadLetterTopic(dead))
		saved, refused := process.Map(s, save, beam.ParDo(s, &checkStock{}, messages))
		sink.WriteDeadLetters(s, dead, refused)
		windows := beam.WindowInto(s, window.NewFixedWindows(time.Second), beam.ParDo(s, byStore, saved))
		sink.Write(s, totals, beam.ParDo(s, toRow, stats.SumPerKey(s, windows)))
	},
	// The same DoFn twice, behind a shuffle. The argument names the one that can hang.
	"twice": func(s beam.Scope) {
		messages := beam.Reshuffle(s, source.Read(s, orders))
		for _, name := range []string{"First", "Second"} {
			messages = beam.ParDo(s.Scope(name), &checkStock{Lenient: name != os.Getenv(argumentVariable)}, messages)
		}
		sink.Write(s, totals, messages)
	},
	"windows": func(s beam.Scope) {
		keyed := beam.ParDo(s, byStore, source.Read(s, orders, source.TimestampAttribute("at"), source.WatermarkDelay(time.Second)))
		both := beam.WindowInto(s, window.NewFixedWindows(time.Second), beam.Flatten(s, keyed, keyed))
		sink.Write(s, totals, beam.ParDo(s, countGroup, beam.GroupByKey(s, both)))
	},
	// The argument says where it is to hang.
	"places": func(s beam.Scope) {
		messages := source.Read(s, orders, source.TimestampFunc(timeOf))
		for _, name := range []string{"First", "Second"} {
			messages = beam.ParDo(s.Scope(name), &flush{Name: name}, messages)
		}
		sink.Write(s, totals, messages)
	},
	"combine": func(s beam.Scope) {
		keyed := beam.WindowInto(s, window.NewFixedWindows(time.Second), beam.ParDo(s, byStore, source.Read(s, orders)))
		sink.Write(s, totals, beam.ParDo(s, toRow, beam.CombinePerKey(s, &stuckSum{}, keyed)))
	},
	"timers": func(s beam.Scope) {
		pipelines.Configure(s, pipelines.KeepElementsFor(time.Second))
		beam.ParDo0(s, &remind{Due: timers.InEventTime("due")}, beam.ParDo(s, byID, source.Read(s, orders)))
	},
	"measure": func(s beam.Scope) { sink.Write(s, totals, beam.ParDo(s, measure, source.Read(s, orders))) },
	"archive": func(s beam.Scope) {
		archive.Write(s, os.Getenv(argumentVariable), source.Read(s, orders), archive.FileDuration(time.Second))
	},
}

// checkStock hangs on the message "hang" once it has passed that on, and always fails on "fail".
type checkStock struct{ Lenient bool }

func (fn *checkStock) ProcessElement(ctx context.Context, m connector.Message, emit func(connector.Message)) error {
	switch text := string(m.Data); {
	case fn.Lenient:
	case text == "fail":
		return errors.New("the stock service is away")
	case text == "hang":
		emit(m)
		waitForWarehouse(ctx)
	}
	emit(m)
	return nil
}

func waitForWarehouse(ctx context.Context) { <-ctx.Done() }

// save talks to the database at the job's argument, if it has one: a server that answers by hanging up.
func save(ctx context.Context, m connector.Message) (connector.Message, error) {
	if string(m.Data) == "refuse" {
		return m, errors.New("the row is locked")
	}
	address := os.Getenv(argumentVariable)
	if address == "" {
		return m, nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return m, fmt.Errorf("connecting to the database: %w", err)
	}
	defer conn.Close()
	_, _ = conn.Read(make([]byte, 1))
	return m, nil
}

func byStore(m connector.Message) (string, int) { return m.Attributes["store"], 1 }

func toRow(store string, n int) []byte { return fmt.Append(nil, store, " ", n) }

func countGroup(_ context.Context, store string, values func(*int) bool) []byte {
	n := 0
	for value := 0; values(&value); {
		n += value
	}
	return toRow(store, n)
}

var (
	seen, lastSize = beam.NewCounter("my shop", "orders.seen"), beam.NewGauge("my shop", "last size")
	sizes          = beam.NewDistribution("my shop", "sizes")
	failedOnce     atomic.Bool
)

// measure fails the job the first time that it is given "fail".
func measure(ctx context.Context, m connector.Message) (connector.Message, error) {
	if strings.HasPrefix(string(m.Data), "fail") && !failedOnce.Swap(true) {
		return m, errors.New("a passing fault")
	}
	seen.Inc(ctx, 1)
	lastSize.Set(ctx, int64(len(m.Data)))
	sizes.Update(ctx, int64(len(m.Data)))
	return m, nil
}

func hangsAt(place string) bool { return os.Getenv(argumentVariable) == place }

func timeOf(m connector.Message) (time.Time, error) {
	if hangsAt("TimestampFunc") {
		waitForWarehouse(context.Background())
	}
	return m.PublishTime, nil
}

type flush struct {
	Name    string
	pending bool
}

func (fn *flush) Setup(ctx context.Context) {
	if hangsAt(fn.Name + " Setup") {
		waitForWarehouse(ctx)
	}
}

func (fn *flush) ProcessElement(ctx context.Context, m connector.Message, emit func(connector.Message)) {
	fn.pending = true
	for tick := time.Tick(200 * time.Millisecond); hangsAt(fn.Name+" loop") && ctx.Err() == nil; <-tick {
		emit(m)
	}
	emit(m)
}

func (fn *flush) FinishBundle(ctx context.Context, _ func(connector.Message)) {
	if fn.pending && hangsAt(fn.Name+" FinishBundle") {
		waitForWarehouse(ctx)
	}
}

type stuckSum struct{}

func (*stuckSum) MergeAccumulators(a, b int) int { return a + b }

func (*stuckSum) ExtractOutput(sum int) int {
	waitForWarehouse(context.Background())
	return sum
}

func byID(m connector.Message) (string, int) { return m.ID, 1 }

// remind has a timer for each message, which is slow and puts nothing out.
type remind struct{ Due timers.EventTime }

func (fn *remind) ProcessElement(at beam.EventTime, tp timers.Provider, _ string, _ int) {
	fn.Due.Set(tp, at.ToTime().Add(time.Millisecond))
}

func (fn *remind) OnTimer(ctx context.Context, _ timers.Provider, _ string, _ timers.Context) {
	<-time.After(200 * time.Millisecond)
	seen.Inc(ctx, 1)
}
