package pipelines

import (
	"fmt"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
)

func init() {
	beam.RegisterType(reflect.TypeFor[CountRow]())
	register.DoFn1x2[connector.Message, string, int64](&countKeyFn{})
	register.Combiner1[int64](&countSumFn{})
	register.Function3x1(countRow)
}

// Count publishes how many messages a subscription had in each fixed window of
// event time, as a [CountRow] in JSON for each key. A message is acked only once
// its row is published.
type Count struct {
	// Subscription and Topic are full names.
	Subscription, Topic string

	// Window is a whole number of milliseconds. Windows start at its multiples
	// since the Unix epoch.
	Window time.Duration

	// KeyAttribute holds each message's key. A message without it has the key "".
	KeyAttribute string

	Read  []source.Option
	Write []sink.Option
}

// CountRow is the count of one key in one window, whose end is excluded. A stop
// or a crash can give several rows for one window and key: they add up.
type CountRow struct {
	Key         string    `json:"key"`
	WindowStart time.Time `json:"windowStart"`
	WindowEnd   time.Time `json:"windowEnd"`
	Count       int64     `json:"count"`
}

// Pipeline builds the count, for [Run]. A wrong name or option is an error.
func (c Count) Pipeline() (*beam.Pipeline, error) {
	if c.Window <= 0 || c.Window%time.Millisecond != 0 {
		return nil, fmt.Errorf("a window of %v is not a positive, whole number of milliseconds", c.Window)
	}
	return build(func(s beam.Scope) {
		windows := window.NewFixedWindows(c.Window)
		messages, receipts := source.ReadWithReceipts(s, c.Subscription, c.Read...)
		ones := beam.WindowInto(s, windows, beam.ParDo(s, &countKeyFn{c.KeyAttribute}, messages))
		rows := beam.ParDo(s, countRow, beam.CombinePerKey(s, &countSumFn{}, ones))
		written := sink.Write(s, c.Topic, rows, append([]sink.Option{sink.EncodeJSON()}, c.Write...)...)
		source.AckAfter(s, receipts, windows, written.Done())
	})
}

type countKeyFn struct{ Attribute string }

func (fn *countKeyFn) ProcessElement(m connector.Message) (string, int64) {
	return m.Attributes[fn.Attribute], 1
}

type countSumFn struct{}

func (*countSumFn) MergeAccumulators(a, b int64) int64 { return a + b }

func countRow(w beam.Window, key string, count int64) CountRow {
	bounds := w.(window.IntervalWindow)
	return CountRow{key, bounds.Start.ToTime().UTC(), bounds.End.ToTime().UTC(), count}
}
