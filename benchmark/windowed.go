package main

import (
	"context"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

func init() {
	beam.RegisterType(reflect.TypeFor[job.Row]())
	register.Function1x1(keyOf)
	register.Function1x2(byKey)
	register.Function2x2(sizeOf)
	register.Iter1[[]byte]()
	register.Function5x1(rowOf)
}

// runWindowed counts a history as a user's own program would: a backfill with
// a Combine, and a backlog with a GroupByKey, which holds the payloads.
func runWindowed(ctx context.Context, load scenario, address string) error {
	connection := connector.Connection{Emulator: address}
	p, s := beam.NewPipelineWithRoot()
	read := func(options ...source.Option) beam.PCollection {
		messages := source.Read(s, job.InputSubscription, append(options, source.Connect(connection))...)
		return beam.WindowInto(s, window.NewFixedWindows(load.Window), messages)
	}
	var counts beam.PCollection
	if load.History == backfill {
		counts = stats.Count(s, beam.ParDo(s, keyOf, read(source.TimestampAttribute(timeAttribute), source.WatermarkDelay(time.Second))))
	} else {
		counts = beam.ParDo(s, sizeOf, beam.GroupByKey(s, beam.ParDo(s, byKey, read())))
	}
	sink.Write(s, job.OutputTopic, beam.ParDo(s, rowOf, counts), sink.Connect(connection), sink.EncodeJSON())
	return pipelines.Run(ctx, p)
}

func keyOf(m connector.Message) string           { return m.Attributes[job.KeyAttribute] }
func byKey(m connector.Message) (string, []byte) { return keyOf(m), m.Data }

func sizeOf(key string, next func(*[]byte) bool) (_ string, size int) {
	for data := []byte(nil); next(&data); {
		size++
	}
	return key, size
}

func rowOf(ctx context.Context, pane beam.PaneInfo, w beam.Window, key string, count int) job.Row {
	row, _ := sink.RowOf(ctx, w, pane) // Without one, the run fails its check.
	return job.Row{Key: key, WindowStart: row.WindowStart, WindowEnd: row.WindowEnd, Count: int64(count), WindowPart: row.Part, WindowVersion: row.Version}
}
