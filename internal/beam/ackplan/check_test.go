package ackplan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window/trigger"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
)

const (
	subscription = "projects/p/subscriptions/orders"
	topic        = "projects/p/topics/out"
)

var (
	nowhere = connector.Connection{Emulator: "127.0.0.1:1"}
	minutes = window.NewFixedWindows(time.Minute)
	sliding = window.NewSlidingWindows(time.Minute, 5*time.Minute)
)

func text(m connector.Message) string                        { return string(m.Data) }
func row(key string, _ int) string                           { return key }
func store(string)                                           {}
func lookUp(s string, _ func(*string) bool) string           { return s }
func restamp(s string) (beam.EventTime, string)              { return 0, s }
func reemit(s string, emit func(beam.EventTime, string))     { emit(0, s) }
func (*bufferFn) ProcessElement(state.Provider, int, string) {}

type bufferFn struct{ Buffer state.Bag[string] }

type batchFn struct{}

func (*batchFn) ProcessElement(string, func(string)) {}
func (*batchFn) FinishBundle(func(string))           {}

// builder makes the pipelines of the table short.
type builder struct {
	beam.Scope
	receipts source.Receipts
}

func (b *builder) read() beam.PCollection {
	return b.do(text, source.Read(b.Scope, subscription, source.Connect(nowhere)))
}

func (b *builder) readWithReceipts() (texts beam.PCollection) {
	texts, b.receipts = source.ReadWithReceipts(b.Scope, subscription, source.Connect(nowhere))
	return b.do(text, texts)
}

func (b *builder) do(fn any, col beam.PCollection, options ...beam.Option) beam.PCollection {
	return beam.ParDo(b.Scope, fn, col, options...)
}

func (b *builder) shuffle(col beam.PCollection) beam.PCollection { return beam.Reshuffle(b.Scope, col) }

func (b *builder) count(w *window.Fn, col beam.PCollection, options ...beam.WindowIntoOption) beam.PCollection {
	return b.do(row, stats.Count(b.Scope, beam.WindowInto(b.Scope, w, col, options...)))
}

func (b *builder) write(col beam.PCollection) beam.PCollection {
	return sink.Write(b.Scope, topic, col, sink.Connect(nowhere)).Done()
}

func (b *builder) ack(w *window.Fn, written ...beam.PCollection) {
	source.AckAfter(b.Scope, b.receipts, w, written...)
}

func TestCheck(t *testing.T) {
	for name, c := range map[string]struct {
		build func(b *builder)
		// complaint is empty for a safe pipeline. It holds on a durable runner too if always is set.
		complaint string
		always    bool
	}{
		"a relay":                 {build: func(b *builder) { b.write(b.read()) }},
		"two fused writes":        {build: func(b *builder) { m := b.read(); b.write(m); beam.ParDo0(b.Scope, store, m) }},
		"a table as a side input": {build: func(b *builder) { b.write(b.do(lookUp, b.read(), beam.SideInput{Input: beam.Create(b.Scope, "x")})) }},
		"a shuffle elsewhere":     {build: func(b *builder) { b.write(b.read()); b.write(b.shuffle(beam.Create(b.Scope, "x"))) }},
		"a shuffle":               {func(b *builder) { b.write(b.shuffle(b.read())) }, "Reshuffle", false},
		"a flatten":               {func(b *builder) { b.write(beam.Flatten(b.Scope, b.read(), b.read())) }, "Flatten", false},
		"a window":                {func(b *builder) { b.write(b.count(minutes, b.read())) }, "source.ReadWithReceipts", false},
		"the user's own write":    {func(b *builder) { beam.ParDo0(b.Scope, store, b.shuffle(b.read())) }, "shape_test.store", false},
		"state": {func(b *builder) {
			beam.ParDo0(b.Scope, &bufferFn{state.MakeBagState[string]("b")}, beam.AddFixedKey(b.Scope, b.read()))
		}, "bufferFn", false},
		"messages as a side input": {func(b *builder) {
			m := beam.WindowInto(b.Scope, minutes, b.read())
			b.write(b.do(lookUp, m, beam.SideInput{Input: m}))
		}, "side input", false},

		"fixed receipts":    {build: func(b *builder) { w := b.write(b.count(minutes, b.readWithReceipts())); b.ack(minutes, w) }},
		"sliding receipts":  {build: func(b *builder) { w := b.write(b.count(sliding, b.readWithReceipts())); b.ack(sliding, w) }},
		"shuffled receipts": {build: func(b *builder) { w := b.write(b.shuffle(b.readWithReceipts())); b.ack(nil, w) }},
		"a fused write that is not awaited": {build: func(b *builder) {
			m := b.readWithReceipts()
			b.write(m)
			b.ack(minutes, b.write(b.count(minutes, m)))
		}},
		"two awaited sinks": {build: func(b *builder) { n := b.count(minutes, b.readWithReceipts()); b.ack(minutes, b.write(n), b.write(n)) }},
		"a forgotten sink": {func(b *builder) {
			n := b.count(minutes, b.readWithReceipts())
			b.ack(minutes, b.write(n))
			b.write(n)
		}, "does not wait for sink.Write", true},
		"the sink's input in place of its output": {func(b *builder) { n := b.count(minutes, b.readWithReceipts()); b.write(n); b.ack(minutes, n) }, "does not wait", true},
		"no AckAfter":   {func(b *builder) { b.write(b.readWithReceipts()) }, "never be acked", true},
		"other windows": {func(b *builder) { w := b.write(b.count(sliding, b.readWithReceipts())); b.ack(minutes, w) }, "was given fixed windows of 1m0s", true},
		"no windows":    {func(b *builder) { w := b.write(b.count(minutes, b.readWithReceipts())); b.ack(nil, w) }, "was given no windows", true},
		"sliding twice": {func(b *builder) {
			w := b.write(b.count(sliding, b.count(sliding, b.readWithReceipts())))
			b.ack(sliding, w)
		}, "window the messages once", true},
		"a trigger": {func(b *builder) {
			w := b.write(b.count(minutes, b.readWithReceipts(), beam.Trigger(trigger.AfterCount(9)), beam.AllowedLateness(time.Hour)))
			b.ack(minutes, w)
		}, "trigger", true},
		"a returned timestamp": {func(b *builder) {
			w := b.write(b.count(minutes, b.do(restamp, b.readWithReceipts())))
			b.ack(minutes, w)
		}, "sets timestamps", true},
		"an emitted timestamp": {func(b *builder) { w := b.write(b.shuffle(b.do(reemit, b.readWithReceipts()))); b.ack(nil, w) }, "sets timestamps", true},
		"a batch before the window": {func(b *builder) {
			w := b.write(b.count(minutes, b.do(&batchFn{}, b.readWithReceipts())))
			b.ack(minutes, w)
		}, "FinishBundle", true},
		"a batch before a checkpointed window": {func(b *builder) { b.write(b.count(minutes, b.do(&batchFn{}, b.read()))) }, "ReadWithReceipts", true},
		"a batch after a checkpointed window":  {func(b *builder) { b.write(b.do(&batchFn{}, b.count(minutes, b.read()))) }, "ReadWithReceipts", false},
		"a batch after the window": {build: func(b *builder) {
			w := b.write(b.do(&batchFn{}, b.count(minutes, b.readWithReceipts())))
			b.ack(minutes, w)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p, s := beam.NewPipelineWithRoot()
			c.build(&builder{Scope: s})
			g, err := ackplan.Of(p)
			if err != nil {
				t.Fatal(err)
			}
			err = g.Check(false)
			t.Log(err)
			if (err == nil) != (c.complaint == "") || err != nil && !strings.Contains(err.Error(), c.complaint) {
				t.Errorf("want a complaint with %q", c.complaint)
			}
			if err := g.Check(true); (err != nil) != c.always {
				t.Errorf("on a durable runner: %v", err)
			}
		})
	}
}
