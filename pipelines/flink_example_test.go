package pipelines_test

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

func ExampleOnFlink() {
	p, s := beam.NewPipelineWithRoot()
	sink.Write(s, "projects/shop/topics/copies", source.Read(s, "projects/shop/subscriptions/orders"))

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := pipelines.Run(ctx, p, pipelines.OnFlink(pipelines.Flink{
		JobEndpoint: "beam-job-server:8099",
		WorkerPool:  "localhost:50000",
		Parallelism: 8,
	}))
	if err != nil {
		log.Print(err)
	}
}

// Beside each task manager, run the binary that submits the pipeline.
func ExampleServeWorkers() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := pipelines.ServeWorkers(ctx, "localhost:50000", pipelines.ServeMetrics(":9464")); err != nil {
		log.Print(err)
	}
}
