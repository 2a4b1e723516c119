package process_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() {
	beam.RegisterType(reflect.TypeFor[tally]())
	register.Function1x2(keyByText)
	register.Function2x1(countKey)
}

type tally struct {
	Key   string
	Count float64
}

func keyByText(m connector.Message) (string, string) { return string(m.Data), "" }

func countKey(key string, next func(*string) bool) tally {
	t := tally{Key: key}
	for text := ""; next(&text); {
		t.Count++
	}
	if key == "no number" {
		t.Count = math.NaN()
	}
	return t
}

func (j *job) deadLetters() (letters []sink.DeadLetter) {
	for _, m := range j.Drain("dead-sub") {
		letter, err := sink.DecodeDeadLetter(m)
		if err != nil {
			j.t.Fatal(err)
		}
		letters = append(letters, letter)
	}
	slices.SortFunc(letters, func(a, b sink.DeadLetter) int { return slices.Compare(a.Message.Data, b.Message.Data) })
	return letters
}

func TestOnlyTheBadElementsOfBatchesFail(t *testing.T) {
	for _, name := range []string{"permanent", "shuffled", "ordinary"} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.Publish("input", pubsubtest.Text(numbers(1000)...)...)
			values, _ := source.DecodeJSON[int](j.scope, j.read(source.StopAfter(1000)))
			if name == "shuffled" {
				values = beam.Reshuffle(j.scope, values)
			}
			var largest atomic.Int64
			j.write(process.MapBatch(j.scope, func(_ context.Context, batch []int) (texts []string, err error) {
				if len(batch) > int(largest.Load()) {
					largest.Store(int64(len(batch)))
				}
				for _, n := range batch {
					if texts = append(texts, strconv.Itoa(n)); n%100 == 42 {
						err = errors.New("refused")
					}
				}
				if name != "ordinary" {
					err = process.Permanent(err)
				}
				return texts, err
			}, values, process.BatchSize(100), process.Retries(1, 10*time.Millisecond)))
			j.mustRun()
			j.want("out-sub", slices.DeleteFunc(numbers(1000), func(text string) bool { return strings.HasSuffix(text, "42") })...)
			letters := j.deadLetters()
			for _, l := range letters {
				if !strings.HasSuffix(string(l.Message.Data), "42") || (l.Message.ID == "") != (name == "shuffled") {
					t.Errorf("got the dead letter %+v", l)
				}
			}
			if len(letters) != 10 || largest.Load() != 100 {
				t.Errorf("%d dead letters, and batches of up to %d", len(letters), largest.Load())
			}
		})
	}
}

// table is a caller that writes nothing until it is released.
type table struct{}

var (
	tableRows    sync.Map
	tableRelease = make(chan struct{})
)

func (*table) Call(ctx context.Context, batch []int) ([]struct{}, error) {
	for _, n := range batch {
		tableRows.Store(n, true)
	}
	if slices.Contains(batch, 0) {
		return nil, block(ctx, tableRelease)
	}
	return nil, nil
}

func TestAcksWaitForTheirBatchAndForNoOther(t *testing.T) {
	j := newJob(t)
	values, undecodable := source.DecodeJSON[int](j.scope, j.read())
	sink.WriteDeadLetters(j.scope, j.Topic("dead"), undecodable, sink.Connect(j.Connection()))
	process.MapBatchWith(j.scope, &table{}, values)
	defer j.mustStop(j.start())
	j.Publish("input", pubsubtest.Text("no number", "0")...)
	j.Eventually("the first batch", func() bool { _, begun := tableRows.Load(0); return begun })
	j.Publish("input", pubsubtest.Text("1", "2")...)
	j.awaitBacklog(1)
	j.passOthers("3")
	if stats := j.Stats("in-sub"); stats.Backlog != 1 {
		t.Errorf("a message was acked before its batch was written: %+v", stats)
	}
	tableRelease <- struct{}{}
	j.awaitBacklog(0)
}

func TestAWrongNumberOfResultsEndsTheJob(t *testing.T) {
	j := newJob(t)
	j.Publish("input", pubsubtest.Text("a", "b")...)
	j.write(process.MapBatch(j.scope, func(context.Context, []connector.Message) ([]string, error) { return make([]string, 3), nil }, j.read()))
	err := j.run()
	if wantError(t, err, "returned 3 results", "one for each"); !errors.Is(err, pipelines.ErrPermanent) {
		t.Errorf("the job would be restarted after %v", err)
	}
	j.want("in-sub", "a", "b")
}

func TestARowThatFailsIsItsJSONWithItsWindowAndPart(t *testing.T) {
	j := newJob(t)
	j.PublishAt("input", time.Date(2024, 5, 1, 9, 0, 30, 0, time.UTC), pubsubtest.Text("good", "bad", "bad", "no number")...)
	minutes := beam.WindowInto(j.scope, window.NewFixedWindows(time.Minute), j.read(source.StopAfter(4)))
	rows := beam.ParDo(j.scope, countKey, beam.GroupByKey(j.scope, beam.ParDo(j.scope, keyByText, minutes)))
	j.write(process.Map(j.scope, func(_ context.Context, row tally) (string, error) {
		if row.Key != "good" {
			return "", process.Permanent(errors.New("refused"))
		}
		return fmt.Sprint(row), nil
	}, rows))
	j.mustRun()
	good, letters := j.Drain("out-sub"), j.deadLetters()
	if len(good) != 1 || len(letters) != 2 || string(letters[0].Message.Data) != `{"Key":"bad","Count":2}` || string(letters[1].Message.Data) != "{Key:no number Count:NaN}" {
		t.Fatalf("got %+v and %+v", good, letters)
	}
	if got := letters[0].Message.Attributes; got["window_start"] != "2024-05-01T09:00:00Z" || got["window_part"] == "" || got["window_part"] != good[0].Attributes["window_part"] {
		t.Errorf("the dead letter has %v, and the row beside it %v", got, good[0].Attributes)
	}
}

func TestValuesKeepTheOrderOfTheirMessagesKey(t *testing.T) {
	j := newJob(t, pubsubtest.Ordered())
	j.Publish("input", keyed("key", numbers(300)...)...)
	values, _ := source.DecodeJSON[int](j.scope, j.read(source.StopAfter(300)))
	var written []int // The race detector sees two batches at once.
	_, failures := process.MapBatch(j.scope, func(_ context.Context, batch []int) ([]int, error) {
		if slices.Contains(batch, 111) {
			return nil, process.Permanent(errors.New("refused"))
		}
		written = append(written, batch...)
		return nil, nil
	}, values, process.BatchSize(50))
	sink.WriteDeadLetters(j.scope, j.Topic("dead"), failures, sink.Connect(j.Connection()))
	j.mustRun()
	if len(written) != 299 || !slices.IsSorted(written) || len(j.deadLetters()) != 1 {
		t.Errorf("wrote %v", written)
	}
}
