//go:build unix

package flink

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() { register.Function2x2(slowCall) }

// slowCall takes a while, and fails or hangs if its message says so.
func slowCall(ctx context.Context, m connector.Message) (connector.Message, error) {
	takes := 50 * time.Millisecond
	switch string(m.Data) {
	case "poison":
		return m, errors.New("it is poison")
	case "hang":
		takes = time.Hour
	}
	select {
	case <-time.After(takes):
		return m, nil
	case <-ctx.Done():
		return m, ctx.Err()
	}
}

func TestMapInWorkerPools(t *testing.T) {
	onlyIfLong(t)
	s := newScene(t)
	if err := s.CreateSubscription("dead", "dead"); err != nil {
		t.Fatal(err)
	}
	s.startPools(testPool)
	through := func(call func(context.Context, connector.Message) (connector.Message, error)) *beam.Pipeline {
		p, root := beam.NewPipelineWithRoot()
		values, failures := process.Map(root, call, source.Read(root, s.Subscription("input"), source.Connect(s.Connection())), process.Timeout(time.Hour), process.Retries(2, time.Second))
		sink.Write(root, s.Topic("output"), values, sink.Connect(s.Connection()))
		sink.WriteDeadLetters(root, s.Topic("dead"), failures, sink.Connect(s.Connection()))
		return p
	}
	s.Publish("input", pubsubtest.Text("hang", "poison")...)
	s.send(500, nil)

	wait, _ := s.run(through(func(ctx context.Context, m connector.Message) (connector.Message, error) { return slowCall(ctx, m) }), s.flink()) //nolint:gocritic // The closure is what is tested.
	if err := wait(); err == nil || !strings.Contains(err.Error(), "give a top-level function") || s.Stats("input").Delivered > 0 {
		t.Fatalf("a closure gave %v, and %+v", err, s.Stats("input"))
	}

	_, stop := s.run(through(slowCall), s.flink())
	s.await("all but the call that hangs", func() bool { return s.Stats("input").Backlog <= 1 })
	if err := stop(); err != nil {
		t.Fatal(err)
	}
	s.wantAllCopied()
	if dead := pubsubtest.Payloads(s.Drain("dead")); len(dead) != 1 || !strings.Contains(dead[0], "it is poison") || s.Stats("input").Backlog != 1 {
		t.Errorf("the dead letters are %q, and the input is at %+v", dead, s.Stats("input"))
	}
}

func init() {
	register.Function2x2(refuseThirteen)
	register.Function1x2(keyByData)
	register.Function2x1(firstOfKey)
	register.Iter1[string]()
}

func keyByData(m connector.Message) (key, value string)  { return string(m.Data), "" }
func firstOfKey(key string, _ func(*string) bool) string { return key }

func refuseThirteen(_ context.Context, batch []string) ([]string, error) {
	if slices.Contains(batch, "13") {
		return nil, process.Permanent(errors.New("a constraint refuses it"))
	}
	return batch, nil
}

// The workers are in other processes, and so find the function and its types by name.
func TestABadRowOfABatchIsSetAside(t *testing.T) {
	s := newScene(t)
	if err := s.CreateSubscription("dead", "dead"); err != nil {
		t.Fatal(err)
	}
	s.startPools(testPool)
	var texts []string
	for i := range 100 {
		texts = append(texts, strconv.Itoa(i))
	}
	s.Publish("input", pubsubtest.Text(texts...)...)
	p, root := beam.NewPipelineWithRoot()
	messages := source.Read(root, s.Subscription("input"), source.Connect(s.Connection()), source.StopWhenIdle(time.Second))
	keyed := beam.ParDo(root, keyByData, beam.WindowInto(root, window.NewFixedWindows(time.Hour), messages))
	written, failures := process.MapBatch(root, refuseThirteen, beam.ParDo(root, firstOfKey, beam.GroupByKey(root, keyed)))
	sink.Write(root, s.Topic("output"), written, sink.Connect(s.Connection()))
	sink.WriteDeadLetters(root, s.Topic("dead"), failures, sink.Connect(s.Connection()))
	wait, _ := s.run(p, s.flink())
	if err := wait(); err != nil {
		t.Fatal(err)
	}
	dead := s.Drain("dead")
	if written := len(s.Drain("output")); written != 99 || len(dead) != 1 {
		t.Fatalf("%d rows were written, and %d set aside", written, len(dead))
	}
	if letter, err := sink.DecodeDeadLetter(dead[0]); err != nil || string(letter.Message.Data) != `"13"` || letter.Message.Attributes["window_part"] == "" {
		t.Errorf("got %+v, %v", letter, err)
	}
}
