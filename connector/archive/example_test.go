package archive_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector/archive"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func ExampleWrite() {
	ctx := context.Background()
	ps, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("orders", "orders-in"))
	check(err)
	defer ps.Close()
	check(ps.Send(ctx, "orders", pubsubtest.Text("apples", "pears")...))
	dir, err := os.MkdirTemp("", "orders")
	check(err)
	defer os.RemoveAll(dir)

	p, s := beam.NewPipelineWithRoot()
	orders := source.Read(s, ps.Subscription("orders-in"), source.Connect(ps.Connection()), source.StopAfter(2))
	archive.Write(s, dir, orders, archive.FileDuration(10*time.Minute))
	check(pipelines.Run(ctx, p))

	files, _ := filepath.Glob(filepath.Join(dir, "*", "*.avro"))
	fmt.Println(len(files), "file,", ps.Stats("orders-in").Acked, "acked")
	// Output: 1 file, 2 acked
}

func ExampleRead() {
	ctx := context.Background()
	ps, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("backfill", "backfill-in"))
	check(err)
	defer ps.Close()
	dir, err := os.MkdirTemp("", "orders")
	check(err)
	defer os.RemoveAll(dir)
	check(os.WriteFile(filepath.Join(dir, "march.jsonl"), []byte(`{"text":"apples","publishTime":"2026-03-01T09:00:00Z"}`), 0o600))

	p, s := beam.NewPipelineWithRoot()
	sink.Write(s, ps.Topic("backfill"), archive.Read(s, dir), sink.Connect(ps.Connection()), sink.TimestampAttribute("at"))
	check(pipelines.Run(ctx, p))

	got, err := ps.Receive(ctx, "backfill-in", 1)
	check(err)
	fmt.Printf("%s %v\n", got[0].Data, got[0].Attributes)
	// Output: apples map[at:1772355600000]
}
