// Package archive writes a stream to files, and reads them back as messages.
//
// [Write] rolls files by time and size into dated folders, on a local disk or in
// Cloud Storage. A message is acked only once its file is durable under its
// final name. [Read] reads those files, and those of Cloud Storage subscriptions
// and of Dataflow's template.
package archive

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/archive/rolling"
	"github.com/beampubsub/beampubsub/internal/archive/store"
	_ "github.com/beampubsub/beampubsub/internal/beam/coders" // Messages travel by their own coder.
	"github.com/beampubsub/beampubsub/internal/beam/dofn"
	"github.com/beampubsub/beampubsub/internal/beam/emitter"
	"github.com/beampubsub/beampubsub/internal/beam/encode"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/residue"
)

// doneOutput stays empty. The DoFn probes it for the window and the pane of an
// element.
type doneOutput func(beam.X)

func init() {
	dofn.Register(func(fn *writeFn) func(context.Context, beam.T, doneOutput) error {
		return fn.ProcessElement
	}, register.Function3x1)
	emitter.Register[doneOutput]()
}

// Write writes col, bounded or not, to files under dir: a folder on each
// worker's disk, or gs://BUCKET/FOLDER. Workers and jobs may share a folder.
//
// Elements that are [connector.Message] or [connector.Failure] are written as
// Avro, or as [As] says. A string or []byte is one line of text. Other types
// need [EncodeJSON] or [Encode], and become lines too.
//
// With only ParDos between a source and Write, a file stays open until it
// reaches [FileDuration] or [FileBytes], and the source keeps its messages'
// leases meanwhile. Behind a grouping or a shuffle, each bundle finishes its file.
//
// Behind a grouping, each message gets the attributes of a sink.Row, and each
// object of [EncodeJSON] gets them as fields.
//
// The result has no elements.
//
// Write panics if an argument or an option is wrong.
func Write(s beam.Scope, dir string, col beam.PCollection, options ...Option) beam.PCollection {
	fn, err := newWriteFn(dir, col, options)
	if err != nil {
		panic(fmt.Errorf("archive.Write: %w", err))
	}
	s = s.Scope("archive.Write")
	done := beam.ParDo(s, fn, col, beam.TypeDefinition{Var: beam.XType, T: reflect.TypeFor[[]byte]()})
	// Prism spins a core while it runs a stage whose outputs all stay inside it.
	beam.Reshuffle(s, done)
	return done
}

func newWriteFn(dir string, col beam.PCollection, options []Option) (*writeFn, error) {
	if !col.IsValid() {
		return nil, fmt.Errorf("the PCollection for %q is not valid", dir)
	}
	set, err := settingsOf(options, forWrite)
	if err != nil {
		return nil, err
	}
	fn := &writeFn{Key: worker.NewKey(), Files: set.files, Encoding: set.encoding}
	if fn.Files.Dir, err = store.Resolve(dir); err != nil {
		return nil, err
	}
	fn.Files.Format, fn.Files.Suffix, err = set.encoding.layout(col.Type().Type(), set.files.Format)
	return fn, err
}

// writeFn hands each element to its worker's one writer. It holds each bundle's
// messages until the file with the bundle's last element is durable.
type writeFn struct {
	Key      string
	Files    rolling.Config
	Encoding encoding

	encode func(beam.T) (connector.Message, error)

	// Of the current bundle.
	holds   *acks.Bundle
	writer  *rolling.Writer
	namer   *rows.Namer // Nil unless the archive is behind a grouping.
	probe   emitter.Probe
	message connector.Message // A field, so that each element costs no allocation.
}

func (fn *writeFn) Setup() { fn.encode = fn.Encoding.encoder() }

// StartBundle opens the writer, so that a wrong folder shows before a message is read.
func (fn *writeFn) StartBundle(ctx context.Context, _ doneOutput) (err error) {
	fn.writer, err = worker.Open(ctx, fn.Key, residue.ArchiveWriter, fn.Files.Dir, func() (*rolling.Writer, error) {
		return rolling.Open(ctx, fn.Files)
	})
	if err == nil {
		fn.holds, fn.namer = acks.Of(worker.BundleOf(ctx)), rows.NamerOf(ctx)
	}
	return worker.Fail(err)
}

func (fn *writeFn) ProcessElement(_ context.Context, element beam.T, done doneOutput) (err error) {
	if fn.message, err = fn.encode(element); err != nil {
		return worker.Fail(errs.Permanent(fmt.Errorf("cannot encode an element of type %T for %s: %w", element, fn.Files.Dir, err)))
	}
	if fn.namer != nil {
		done(&fn.probe)
		if at := &fn.probe.Current; fn.Encoding.Option == encode.JSON {
			fn.message.Data = fn.namer.AddFields(at.Windows[0], at.Pane, fn.message.Data)
		} else {
			fn.namer.Stamp(at.Windows[0], at.Pane, &fn.message)
		}
	}
	return worker.Fail(fn.writer.Append(&fn.message, fn.holds.Ordered))
}

var noteOrdered sync.Once

func (fn *writeFn) FinishBundle(ctx context.Context, _ doneOutput) error {
	b := fn.holds
	fn.message = connector.Message{}
	if b.Patience == 0 {
		return worker.Fail(fn.writer.Finish())
	}
	if b.Ordered && b.Patience < fn.Files.FileDuration {
		noteOrdered.Do(func() {
			logs.Info("the subscription is ordered, and delivers a key's next messages only after an ack, so files are finished early",
				"subscription", worker.BundleOf(ctx).Subscription, "after", b.Patience)
		})
	}
	return worker.Fail(fn.writer.Notify(b.Patience, b.Hold(acks.File).End))
}
