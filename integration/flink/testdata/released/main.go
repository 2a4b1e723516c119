// Released runs upgrade.Pipeline: released EMULATOR PROJECT JOB_ENDPOINT.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/beampubsub/beampubsub/integration/flink/upgrade"
	"github.com/beampubsub/beampubsub/pipelines"
)

func main() {
	p := upgrade.Pipeline(os.Args[1], os.Args[2])
	flink := pipelines.Flink{JobEndpoint: os.Args[3], Parallelism: 2, CheckpointInterval: time.Second}
	log.Fatal(pipelines.Run(context.Background(), p, pipelines.OnFlink(flink)))
}
