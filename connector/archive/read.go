package archive

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/archive/store"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/eventtime"
)

func init() {
	beam.RegisterType(reflect.TypeFor[listFn]())
	register.Emitter1[string]()
	beam.RegisterType(reflect.TypeFor[readFn]())
	register.Emitter2[beam.EventTime, connector.Message]()
}

// Read returns a bounded PCollection<connector.Message> of a file, or of all the
// finished files under a folder, local or gs://. A stored failure gives the
// message that failed.
//
// Each element has its message's own time: that of [TimestampAttribute], or the
// event time that JSONL keeps, or the publish time. One whose file has no times
// gets the start of 1970. Files are read in parallel, so order holds only within
// a file. A damaged one fails the job, with its name and the place in it. Avro
// and JSONL from [Write] have checksums, so no damaged message of theirs is emitted.
//
// Read panics if the path or an option is wrong.
func Read(s beam.Scope, path string, options ...Option) beam.PCollection {
	set, err := settingsOf(options, forRead)
	if err == nil {
		path, err = store.Resolve(path)
	}
	if err != nil {
		panic(fmt.Errorf("archive.Read: %w", err))
	}
	s = s.Scope("archive.Read")
	files := beam.ParDo(s, &listFn{Path: path, CredentialsFile: set.files.CredentialsFile}, beam.Impulse(s))
	read := &readFn{Path: path, CredentialsFile: set.files.CredentialsFile, Text: set.files.Format, Period: set.period, TimestampAttribute: set.timestampAttribute}
	return beam.ParDo(s, read, beam.Reshuffle(s, files))
}

type listFn struct{ Path, CredentialsFile string }

func (fn *listFn) ProcessElement(ctx context.Context, _ []byte, emit func(string)) error {
	archive := store.Store{CredentialsFile: fn.CredentialsFile}
	defer archive.Close()
	files, err := archive.List(ctx, fn.Path)
	if err == nil && len(files) == 0 {
		logs.Warn("the archive has no finished file", "path", fn.Path)
	}
	for _, file := range files {
		emit(file)
	}
	return worker.Fail(err)
}

// readFn reads one file for each element.
type readFn struct {
	Path, CredentialsFile string
	Text                  format.Format
	Period                format.Period
	TimestampAttribute    string

	stamper eventtime.Stamper
	store   *store.Store // Of the current bundle.
}

func (fn *readFn) Setup() {
	fn.stamper = eventtime.Stamper{Subscription: fn.Path, Attribute: fn.TimestampAttribute}
}

func (fn *readFn) StartBundle(func(beam.EventTime, connector.Message)) {
	fn.store = &store.Store{CredentialsFile: fn.CredentialsFile}
}

func (fn *readFn) FinishBundle(func(beam.EventTime, connector.Message)) { fn.store.Close() }

func (fn *readFn) ProcessElement(ctx context.Context, name string, emit func(beam.EventTime, connector.Message)) error {
	file, err := fn.store.Open(ctx, name)
	if err != nil {
		return worker.Fail(err)
	}
	defer file.Close()
	reader, err := format.NewReader(file, name, fn.Text)
	if err != nil {
		return worker.Fail(err)
	}
	defer reader.Close()
	for !isStopping(ctx) {
		m, err := reader.Read()
		if errors.Is(err, format.ErrEnd) {
			return nil
		} else if err != nil {
			return worker.Fail(err)
		}
		if wanted, err := fn.Period.Holds(&m); err != nil {
			return worker.Fail(reader.Blame(fmt.Errorf("%w, which archive.PublishedBetween needs", err)))
		} else if wanted {
			at := fn.stamp(&m)
			emit(at, m)
		}
	}
	// Returning nil would end the read, and fire windows that lack the rest of
	// their messages.
	return worker.Fail(errs.Permanent(fmt.Errorf("the job was stopped before it had read all of %s, so its results are incomplete: run it again", fn.Path)))
}

func isStopping(ctx context.Context) bool {
	b := worker.BundleOf(ctx)
	if b == nil {
		return false
	}
	select {
	case <-b.Draining():
		return true
	default:
		return false
	}
}

func (fn *readFn) stamp(m *connector.Message) beam.EventTime {
	if fn.TimestampAttribute != "" {
		_, _ = fn.stamper.Stamp(m) // Only a strict Stamper fails.
	}
	if m.EventTime.IsZero() {
		return mtime.ZeroTimestamp
	}
	return mtime.FromTime(m.EventTime)
}
