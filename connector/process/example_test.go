package process_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// runOn puts a transform between a source and a sink on a broker of its own,
// gives it one message, and prints what comes out.
func runOn(text string, transform func(s beam.Scope, messages beam.PCollection) (values, failures beam.PCollection)) {
	ctx := context.Background()
	ps, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("input", "in-sub"), pubsubtest.Topic("out", "out-sub"), pubsubtest.Topic("dead"))
	if err != nil {
		log.Fatal(err)
	}
	defer ps.Close()
	p, s := beam.NewPipelineWithRoot()
	values, failures := transform(s, source.Read(s, ps.Subscription("in-sub"), source.Connect(ps.Connection()), source.StopAfter(1)))
	sink.Write(s, ps.Topic("out"), values, sink.Connect(ps.Connection()))
	sink.WriteDeadLetters(s, ps.Topic("dead"), failures, sink.Connect(ps.Connection()))
	err = errors.Join(ps.Send(ctx, "input", pubsubtest.Text(text)...), pipelines.Run(ctx, p))
	if err != nil {
		panic(err)
	}
	out, err := ps.Receive(ctx, "out-sub", 1)
	fmt.Println(pubsubtest.Payloads(out), err)
}

func ExampleMap() {
	shout := func(_ context.Context, m connector.Message) (string, error) {
		if len(m.Data) == 0 {
			return "", process.ErrSkip
		}
		return strings.ToUpper(string(m.Data)), nil
	}
	runOn("tea", func(s beam.Scope, messages beam.PCollection) (values, failures beam.PCollection) {
		return process.Map(s, shout, messages, process.Concurrency(1000), process.Timeout(5*time.Second))
	})
	// Output: [TEA] <nil>
}

// Censor has configuration, and something that is made once on each worker.
type Censor struct {
	Word     string
	replacer *strings.Replacer
}

func (c *Censor) Setup(context.Context) error {
	c.replacer = strings.NewReplacer(c.Word, "***")
	return nil
}

func (c *Censor) Call(_ context.Context, m connector.Message) (string, error) {
	return c.replacer.Replace(string(m.Data)), nil
}

func ExampleMapWith() {
	runOn("coffee or tea", func(s beam.Scope, messages beam.PCollection) (values, failures beam.PCollection) {
		return process.MapWith(s, &Censor{Word: "coffee"}, messages)
	})
	// Output: [*** or tea] <nil>
}

func ExampleNewLookup() {
	prices := process.NewLookup(func(_ context.Context, list string) (map[string]string, error) {
		item, price, _ := strings.Cut(list, "=")
		return map[string]string{item: price}, nil
	}, "tea=4.50", time.Minute)

	runOn("tea", func(s beam.Scope, messages beam.PCollection) (values, failures beam.PCollection) {
		return process.Map(s, func(ctx context.Context, m connector.Message) (string, error) {
			table, err := prices.Get(ctx)
			return table[string(m.Data)], err
		}, messages)
	})
	// Output: [4.50] <nil>
}
