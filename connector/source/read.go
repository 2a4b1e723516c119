// Package source reads Pub/Sub into a Beam pipeline, on any portable runner.
//
// A message is acknowledged only once what was made from it is safe. The
// pipeline's graph decides when that is, and is examined as beamx.Run,
// beam.Run, ptest or pipelines.Run starts the pipeline. The rules are in
// docs/guarantees.md.
package source

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	_ "github.com/beampubsub/beampubsub/internal/beam/coders" // Messages travel by their own coder.
	_ "github.com/beampubsub/beampubsub/internal/launch"      // Beam's entry points plan a pipeline that has a read.
)

func init() {
	register.Function3x0(emitSlots)
	register.Emitter1[[]byte]()
	register.Function1x0(discardProbe)
}

// Read returns an unbounded PCollection<connector.Message> of a subscription,
// named in full as projects/PROJECT/subscriptions/NAME. Each message is acked
// once what was made from it is safe, and handed back if that fails.
//
// Given projects/PROJECT/topics/NAME, it reads through a subscription of its
// own, which sees what is published from the job's first start. On Prism that
// subscription is noted in the state folder, and the next run goes on with it.
// It expires after a day without a reader. A clean stop deletes it if it is not
// noted, or if [StopWhenIdle] has drained it.
//
// Under --runner=dataflow it uses Dataflow's native reader, or logs which options
// keep it from that: see docs/dataflow.md.
//
// Read panics if a name or an option is wrong.
func Read(s beam.Scope, name string, options ...Option) beam.PCollection {
	s = s.Scope("source.Read")
	fn := newReadFn(name, options)
	if messages, ok := readNatively(s, &fn.Config, options); ok {
		return messages
	}
	messages, none := beam.ParDo2(s, fn, beam.ParDo(s, emitSlots, beam.Impulse(s)))
	// Prism spins a core while it runs a stage that has no consumed output, and
	// this stage waits for messages. So it gets one, which stays empty.
	beam.ParDo0(s, discardProbe, beam.Reshuffle(s, none))
	if fn.Config.RemoveRedeliveries {
		return fn.WithoutRedeliveries(s, messages)
	}
	return messages
}

func discardProbe(probe) {}
