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
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/registry"
	"github.com/beampubsub/beampubsub/internal/deadletters"
	"github.com/beampubsub/beampubsub/internal/read/acks"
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

// writeFn hands each element to its worker's publisher, and routes the outcomes.
//
// If writeFn is fused with a read and nothing has asked for its outputs, a
// bundle takes a hold on its messages and ends at once. Any other bundle waits
// for the service's answers.
type writeFn struct {
	Config                              config
	WantPublished, WantFailed, WantDone bool

	encode func(context.Context, beam.T) (connector.Message, error)
	stamps map[string]string
	namer  *rows.Namer // Nil unless the sink is behind a grouping.
	probe  emitter.Probe
	latest *emitter.Place

	// Of the current bundle.
	bundle                      *worker.Bundle
	earlier                     *earlierWrites
	uncounted                   *uncounted
	write                       *write
	published                   publishedOutput
	failed                      failedOutput
	emitsPublished, emitsFailed bool
}

func (fn *writeFn) Setup() (err error) {
	fn.stamps = map[string]string{}
	fn.encode, err = fn.Config.encoder()
	return err
}

func (fn *writeFn) StartBundle(ctx context.Context, _ publishedOutput, _ failedOutput, _ func([]byte)) (err error) {
	if fn.bundle, err = worker.Current(ctx); err != nil {
		return worker.Fail(err)
	}
	fn.earlier, fn.uncounted = worker.Shared[earlierWrites](fn.bundle, fn.Config.Key), worker.Lasted[uncounted](fn.bundle, fn.Config.Key)
	return fn.fail(fn.earlier.collect(fn.bundle))
}

func (fn *writeFn) ProcessElement(ctx context.Context, element beam.T, published publishedOutput, failed failedOutput, _ func([]byte)) error {
	// A bundle without elements, of which an idle source has many, costs nothing.
	if fn.write == nil {
		if err := fn.begin(ctx, published, failed); err != nil {
			return fn.fail(err)
		}
	}
	if fn.Config.OnlyDeadLetters {
		failure := element.(connector.Failure)
		return fn.fail(fn.write.letters.Add(ctx, failure, fn.Config.metricsOf(failure)))
	}
	if err := fn.append(ctx, element, published); err != nil {
		return fn.fail(explain(err))
	}
	return fn.fail(fn.write.route(ctx, fn.emit))
}

func (fn *writeFn) FinishBundle(ctx context.Context, _ publishedOutput, _ failedOutput, _ func([]byte)) (err error) {
	w, holds := fn.write, acks.Of(fn.bundle)
	// An error here needs no cleaning up: Beam never uses a DoFn again after a
	// failed bundle.
	switch fn.write = nil; {
	case w == nil:
	case holds.Patience > 0 && !fn.emitsPublished && !fn.emitsFailed && !fn.WantDone:
		fn.earlier.adopt(ctx, w, holds.Hold(acks.Publish))
	default:
		err = w.finish(ctx, fn.emit)
	}
	if err == nil && holds.Patience == 0 {
		err = fn.earlier.await(ctx, fn.bundle.Task())
	}
	if err == nil {
		err = fn.earlier.collect(fn.bundle)
	}
	fn.uncounted.count(ctx)
	return fn.fail(err)
}

func (fn *writeFn) begin(ctx context.Context, published publishedOutput, failed failedOutput) error {
	c, bundle := &fn.Config, fn.bundle
	w := &write{config: c, uncounted: fn.uncounted, letters: deadletters.Group{Key: c.Key, Settings: c.deadLetterSettings()}}
	// FinishBundle is never reached if another transform fails the bundle.
	bundle.OnEnd(func(bool) {
		if w.done == nil {
			w.end()
		}
	})
	if fn.write = w; c.OnlyDeadLetters {
		return nil
	}
	p, err := c.openPublisher(ctx)
	if err != nil {
		return err
	}
	fn.published, fn.failed, fn.namer = published, failed, rows.NamerOf(ctx)
	published(&fn.probe)
	fn.emitsPublished = fn.WantPublished && fn.probe.IsRead
	failed(&fn.probe)
	fn.emitsFailed = fn.WantFailed && fn.probe.IsRead
	w.messages = p.Begin(accumulator.Wants{
		Published: fn.emitsPublished,
		Failures:  fn.emitsFailed || c.Drop || c.DeadLetterTopic != "",
		Stopping:  bundle.Draining(),
	})
	return nil
}

func (fn *writeFn) append(ctx context.Context, element beam.T, output publishedOutput) error {
	c := &fn.Config
	emits := fn.emitsPublished || fn.emitsFailed
	if emits || c.TimestampAttribute != "" || fn.namer != nil {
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
		return fn.write.messages.Reject(unencodable(element, m, err), at)
	}
	if fn.namer != nil {
		fn.namer.Stamp(fn.probe.Current.Windows[0], fn.probe.Current.Pane, &m)
	}
	if c.TimestampAttribute != "" {
		fn.stamps[c.TimestampAttribute] = strconv.FormatInt(fn.probe.Current.Time.Milliseconds(), 10)
	}
	if c.IDAttribute != "" {
		fn.stamps[c.IDAttribute] = rand.Text()
	}
	return fn.write.messages.Append(ctx, &m, fn.stamps, at)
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

// laterStepError is the error of a transform that reads an output.
type laterStepError struct{ error }

// emit gives an outcome to the output that wants it, if any.
func (fn *writeFn) emit(o accumulator.Outcome) (taken bool, err error) {
	out := emitter.Placed{At: o.Tag.(*emitter.Place)}
	switch {
	case o.Reason == "":
		if o.Message.Topic == fn.Config.Publisher.Topic {
			o.Message.Topic = "" // Otherwise it would override the topic of a sink that follows.
		}
		out.Element = o.Message
		fn.published(&out)
	case fn.emitsFailed:
		out.Element = o.Failure
		fn.failed(&out)
	}
	if out.Err != nil {
		return true, laterStepError{out.Err}
	}
	return out.Element != nil, nil
}

// fail marks an error as the sink's own, and passes on that of a later step as it is.
func (fn *writeFn) fail(err error) error {
	if later, ok := err.(laterStepError); ok || err == nil { //nolint:errorlint // Nothing wraps it.
		return later.error
	}
	fn.earlier.excuse(fn.bundle.Task())
	return worker.Fail(err)
}

// explain adds the fix to the error of a message that has no place to go.
func explain(err error) error {
	if _, ok := errors.AsType[*accumulator.PoisonError](err); ok {
		return errs.Permanent(fmt.Errorf("%w: give such messages a place with sink.DeadLetterTopic, sink.DropFailures, or a transform that reads the Failed output", err))
	}
	return err
}
