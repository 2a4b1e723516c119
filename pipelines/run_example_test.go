package pipelines_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() { register.Function1x1(shout) }

func shout(m connector.Message) connector.Message {
	m.Data = bytes.ToUpper(m.Data)
	return m
}

// The README's pipeline, on a broker of its own.
func ExampleRun() {
	ps, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("words", "words-sub"), pubsubtest.Topic("shouts", "shouts-sub"))
	if err != nil {
		log.Panic(err)
	}
	defer ps.Close()

	p, s := beam.NewPipelineWithRoot()
	messages := source.Read(s, ps.Subscription("words-sub"), source.Connect(ps.Connection()))
	sink.Write(s, ps.Topic("shouts"), beam.ParDo(s, shout, messages), sink.Connect(ps.Connection()))

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		_ = ps.Send(ctx, "words", pubsubtest.Text("hello")...)
		shouts, _ := ps.Receive(ctx, "shouts-sub", 1)
		fmt.Println(pubsubtest.Payloads(shouts))
	}()
	fmt.Println(pipelines.Run(ctx, p))
	// Output:
	// [HELLO]
	// <nil>
}
