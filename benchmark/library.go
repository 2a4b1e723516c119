package main

import (
	"context"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
	calling "github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

func init() {
	beam.RegisterType(reflect.TypeFor[job.Order]())
	register.Function1x1(job.AddUp)
}

// runPipeline does a step as a user's own program would, with the library.
func runPipeline(ctx context.Context, load scenario, address string) error {
	connection := connector.Connection{Emulator: address}
	p, s := beam.NewPipelineWithRoot()
	elements := source.Read(s, job.InputSubscription, source.Connect(connection))
	options := []sink.Option{sink.Connect(connection)}
	switch load.Step {
	case job.Insert:
		calling.MapBatchWith(s, &job.Table{URL: load.Database}, elements, calling.BatchSize(job.BatchSize), calling.Concurrency(job.Connections))
		return pipelines.Run(ctx, p)
	case job.Call:
		elements, _ = calling.Map(s, job.Wait, elements, calling.Concurrency(job.CallConcurrency))
	case job.Heavy:
		elements, _ = calling.Map(s, job.Hash, elements)
	case job.JSON:
		orders, _ := source.DecodeJSON[job.Order](s, elements)
		elements, options = beam.ParDo(s, job.AddUp, orders), append(options, sink.EncodeJSON())
	case job.Avro:
		orders, _ := source.DecodeAvro[job.Order](s, elements)
		elements, options = beam.ParDo(s, job.AddUp, orders), append(options, sink.EncodeAvro())
	}
	sink.Write(s, job.OutputTopic, elements, options...)
	return pipelines.Run(ctx, p)
}
