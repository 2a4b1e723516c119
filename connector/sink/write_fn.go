package sink

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/dofn"
	"github.com/beampubsub/beampubsub/internal/beam/emitter"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/registry"
)

// An outcome comes long after its element, so these outputs can emit into an
// earlier element's windows.
type (
	publishedOutput func(beam.X)
	failedOutput    func(beam.Y)
)

func init() {
	emitter.Register[publishedOutput]()
	emitter.Register[failedOutput]()
	dofn.Register(func(fn *writeFn) func(context.Context, beam.T, publishedOutput, failedOutput, func([]byte)) error {
		return fn.ProcessElement
	}, register.Function5x1)
	register.Emitter1[[]byte]()
}

var (
	publishedCount    = beam.NewCounter("beampubsub", "sink_messages_published")
	failedCount       = beam.NewCounter("beampubsub", "sink_messages_failed")
	deadLetteredCount = beam.NewCounter("beampubsub", "sink_messages_dead_lettered")
	droppedCount      = beam.NewCounter("beampubsub", "sink_messages_dropped")
)

// writeFn hands each element to its worker's publisher, and routes the outcomes.
type writeFn struct {
	Config                    config
	WantPublished, WantFailed bool

	encode func(context.Context, beam.T) (connector.Message, error)
	stamps map[string]string
	probe  emitter.Probe
	latest *emitter.Place

	// Of the current bundle.
	emitsPublished, emitsFailed bool
	messages                    *accumulator.Group
	deadLetters                 deadLetters
	dropped                     int
}

func (fn *writeFn) Setup() (err error) {
	fn.stamps = map[string]string{}
	fn.encode, err = fn.Config.encoder()
	return err
}

func (fn *writeFn) ProcessElement(ctx context.Context, element beam.T, published publishedOutput, failed failedOutput, _ func([]byte)) error {
	if fn.Config.OnlyDeadLetters {
		return worker.Fail(fn.deadLetters.add(ctx, &fn.Config, element.(connector.Failure)))
	}
	// A bundle without elements, of which an idle source has many, costs nothing.
	if fn.messages == nil {
		if err := fn.begin(ctx, published, failed); err != nil {
			return worker.Fail(err)
		}
	}
	if err := fn.append(ctx, element, published); err != nil {
		return worker.Fail(explain(err))
	}
	return fn.route(ctx, published, failed)
}

func (fn *writeFn) FinishBundle(ctx context.Context, published publishedOutput, failed failedOutput, _ func([]byte)) error {
	var counts accumulator.Counts
	if fn.messages != nil {
		if err := fn.messages.Wait(ctx); err != nil {
			return worker.Fail(explain(err))
		}
		if err := fn.route(ctx, published, failed); err != nil {
			return err
		}
		counts = fn.messages.Counts()
	}
	deadLettered, err := fn.deadLetters.wait(ctx)
	if err != nil {
		return worker.Fail(err)
	}
	if counts.Published+counts.Poison+deadLettered > 0 {
		publishedCount.Inc(ctx, int64(counts.Published))
		failedCount.Inc(ctx, int64(counts.Poison))
		deadLetteredCount.Inc(ctx, int64(deadLettered))
		droppedCount.Inc(ctx, int64(fn.dropped))
	}
	// Beam never uses a DoFn again after a failed bundle.
	fn.messages, fn.dropped = nil, 0
	return nil
}

func (fn *writeFn) begin(ctx context.Context, published publishedOutput, failed failedOutput) error {
	c := &fn.Config
	p, err := c.openPublisher(ctx)
	if err != nil {
		return err
	}
	published(&fn.probe)
	fn.emitsPublished = fn.WantPublished && fn.probe.IsRead
	failed(&fn.probe)
	fn.emitsFailed = fn.WantFailed && fn.probe.IsRead
	fn.messages = beginBundle(ctx, p, accumulator.Wants{
		Published: fn.emitsPublished,
		Failures:  fn.emitsFailed || c.Drop || c.DeadLetterTopic != "",
		Stopping:  worker.BundleOf(ctx).Draining(),
	})
	return nil
}

func (fn *writeFn) append(ctx context.Context, element beam.T, output publishedOutput) error {
	c := &fn.Config
	emits := fn.emitsPublished || fn.emitsFailed
	if emits || c.TimestampAttribute != "" {
		output(&fn.probe)
	}
	var at *emitter.Place
	if emits {
		at = fn.keep(fn.probe.Current)
	}
	m, err := fn.encode(ctx, element)
	if _, failedFetch := errors.AsType[*registry.FetchError](err); failedFetch {
		return err
	}
	if err != nil {
		return fn.messages.Reject(unencodable(element, m, err), at)
	}
	if c.TimestampAttribute != "" {
		fn.stamps[c.TimestampAttribute] = strconv.FormatInt(fn.probe.Current.Time.Milliseconds(), 10)
	}
	if c.IDAttribute != "" {
		fn.stamps[c.IDAttribute] = rand.Text()
	}
	return fn.messages.Append(ctx, &m, fn.stamps, at)
}

// keep copies p, sharing what it can with the element before.
func (fn *writeFn) keep(p emitter.Place) *emitter.Place {
	switch {
	case fn.latest == nil || !window.IsEqualList(fn.latest.Windows, p.Windows):
		fn.latest = &emitter.Place{Windows: slices.Clone(p.Windows), Time: p.Time, Pane: p.Pane}
	case fn.latest.Time != p.Time || fn.latest.Pane != p.Pane:
		fn.latest = &emitter.Place{Windows: fn.latest.Windows, Time: p.Time, Pane: p.Pane}
	}
	return fn.latest
}

// route sends the outcomes so far where they belong. An error of the transforms
// that follow is theirs, and passes as it is.
func (fn *writeFn) route(ctx context.Context, published publishedOutput, failed failedOutput) error {
	for _, o := range fn.messages.Take() {
		out := emitter.Placed{At: o.Tag.(*emitter.Place)}
		if o.Reason != "" && fn.Config.DeadLetterTopic != "" {
			if err := fn.deadLetters.add(ctx, &fn.Config, o.Failure); err != nil {
				return worker.Fail(err)
			}
		}
		switch {
		case o.Reason == "":
			if o.Message.Topic == fn.Config.Publisher.Topic {
				o.Message.Topic = "" // It would override the topic of a sink that follows.
			}
			out.Element = o.Message
			published(&out)
		case fn.emitsFailed:
			out.Element = o.Failure
			failed(&out)
		case fn.Config.Drop:
			fn.dropped++
			fn.Config.metricsOf(o.Failure).Dropped.Inc()
		}
		if out.Err != nil {
			return out.Err
		}
	}
	return nil
}

// explain adds the fix to the error of a message that has no place to go.
func explain(err error) error {
	if _, ok := errors.AsType[*accumulator.PoisonError](err); ok {
		return errs.Permanent(fmt.Errorf("%w: give such messages a place with %s", err,
			errs.Setting("sink.DeadLetterTopic, sink.DropFailures, or a transform that reads the Failed output", "--dead-letter-topic")))
	}
	return err
}
