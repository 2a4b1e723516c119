package process_test

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() { beam.RegisterType(reflect.TypeFor[translateFn]()) }

type translateFn struct {
	Words process.Lookup[map[string]string]
}

func (fn *translateFn) ProcessElement(ctx context.Context, m connector.Message) (string, error) {
	words, err := fn.Words.Get(ctx)
	return words[string(m.Data)], err
}

// dictionary fails to load while it has no word.
type dictionary struct {
	word  atomic.Pointer[string]
	loads atomic.Int32
}

func (d *dictionary) load(_ context.Context, from string) (map[string]string, error) {
	defer d.loads.Add(1)
	if word := d.word.Load(); word != nil {
		return map[string]string{"tea": from + *word}, nil
	}
	return nil, errors.New("the dictionary is down")
}

func TestALookupRefreshesAndKeepsItsTableThroughAFailure(t *testing.T) {
	j := newJob(t)
	var d dictionary
	d.word.Store(new("thé"))
	words := process.NewLookup(d.load, "fr:", 10*time.Millisecond)
	sink.Write(j.scope, j.Topic("out"), beam.ParDo(j.scope, &translateFn{words}, j.read()), sink.Connect(j.Connection()))
	defer j.mustStop(j.start())
	failures := metrics.ForLookup("process_test.(*dictionary).load").LoadFailures
	before := metrics.Value(failures)
	for i, step := range []struct {
		word *string
		want string
	}{{new("thé"), "fr:thé"}, {nil, "fr:thé"}, {new("infusion"), "fr:infusion"}} {
		d.word.Store(step.word)
		loads := d.loads.Load()
		j.Eventually("the table is loaded again", func() bool { return i == 0 || d.loads.Load() >= loads+3 })
		j.Publish("input", pubsubtest.Text("tea")...)
		if got := string(j.Await("out-sub", 1)[0].Data); got != step.want {
			t.Errorf("step %d: got %q, want %q", i, got, step.want)
		}
	}
	if metrics.Value(failures) == before {
		t.Error("no failed load was counted")
	}
}

func TestNoMessageSeesAnEmptyTable(t *testing.T) {
	j := newJob(t)
	var d dictionary
	words := process.NewLookup(func(ctx context.Context, from string) (map[string]string, error) {
		if d.loads.Load() == 5 { // By now, any other error would have failed the message.
			d.word.Store(new("thé"))
		}
		return d.load(ctx, from)
	}, "", time.Hour)
	j.write(process.Map(j.scope, (&translateFn{words}).ProcessElement, j.read(), process.Retries(0, time.Millisecond)))
	defer j.mustStop(j.start())
	j.Publish("input", pubsubtest.Text("tea")...)
	j.AwaitAcked("in-sub")
	j.want("out-sub", "thé")
}
