package transfer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/archive/filename"
	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/archive/store"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/message/filter"
	"github.com/beampubsub/beampubsub/internal/message/lines"
)

// reportEvery spaces the log lines that say which file a replay has come to.
const reportEvery = 5 * time.Second

// Replay publishes an archive's messages, each ordering key's in their order.
type Replay struct {
	Policy
	Publisher publisher.Config

	Paths []string
	// Text is the format of the files that are not Avro.
	Text format.Format
	// ResumeAt, if set, is the first record to be read. Its file may be escaped, as Place.String does it.
	ResumeAt Place

	Period format.Period
	Filter filter.Filter
	// TimestampAttribute, if set, is given the publish time that a message had.
	TimestampAttribute string
}

// Place is a record of a file, counted from 1.
type Place struct {
	File   string
	Record int
}

// String returns p in a form that can be pasted into a shell, whatever the file
// is called.
func (p Place) String() string { return fmt.Sprintf("%s:%d", filename.Escape(p.File), p.Record) }

// playback is a Replay under way. To its upload the files are one input, whose
// "lines" are the records, numbered from the start of the first file.
type playback struct {
	Replay
	upload
	store *store.Store
	files []string

	mu sync.Mutex
	// before has, for each file that has been begun, the records before it.
	before  []int
	leftOut int
}

// readError is why a playback has stopped reading, and the record that it was at.
type readError struct {
	error
	at Place
	// sound is the next record of the file that can be read, or zero.
	sound int
}

func (e *readError) Unwrap() error { return e.error }

var errReplayCutShort = errors.New("stopped before the end of the archive")

// Run publishes to the end of the last file, or to the first record that cannot
// be read or published. A stop is an error too, and each says how to go on.
func (r Replay) Run(ctx context.Context) error {
	p := &playback{Replay: r, store: &store.Store{CredentialsFile: r.Publisher.Connection.CredentialsFile}}
	defer p.store.Close()
	if err := p.list(ctx); err != nil {
		return err
	}
	p.upload = upload{unread: newQueue[record](readAhead), fromFile: true}
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	go func() { p.unread.end(p.readAll(reading)) }()

	err := r.run(ctx, func(a *attempt) error {
		to, err := a.openPublisher(r.Publisher)
		if err != nil {
			return err
		}
		return p.send(a, to)
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		return p.explain(err)
	}
	slog.Info("replayed the archive", "files", len(p.files), "published", p.published, "leftOut", p.leftOut)
	return nil
}

func (p *playback) list(ctx context.Context) (err error) {
	switch p.files, err = p.store.List(ctx, p.Paths...); {
	case ctx.Err() != nil:
		return errors.New("stopped before anything was published")
	case err != nil:
		return err
	case p.ResumeAt.File != "":
		first := slices.IndexFunc(p.files, func(file string) bool { return filename.Escape(file) == filepath.ToSlash(p.ResumeAt.File) })
		if first < 0 {
			first = slices.Index(p.files, p.ResumeAt.File)
		}
		if first < 0 {
			return fmt.Errorf("--resume-at: %s is not among the files: give the same paths as before", filename.Quote(p.ResumeAt.File))
		}
		p.files = p.files[first:]
	case len(p.files) == 0:
		slog.Warn("there is no finished file to replay", "paths", p.Paths)
	}
	return nil
}

func (p *playback) readAll(ctx context.Context) error {
	var records int
	var reported time.Time
	for i, file := range p.files {
		p.mu.Lock()
		p.before = append(p.before, records)
		p.mu.Unlock()
		if time.Since(reported) >= reportEvery {
			reported = time.Now()
			slog.Info("replaying", "file", file, "number", i+1, "of", len(p.files))
		}
		at := Place{file, 1}
		if i == 0 {
			at.Record = max(1, p.ResumeAt.Record)
		}
		switch sound, err := p.read(ctx, &at, records); {
		case err != nil && ctx.Err() != nil:
			return &readError{errReplayCutShort, at, 0}
		case err != nil:
			return &readError{err, at, sound}
		}
		records += at.Record - 1
	}
	return nil
}

// read queues the messages of a file from at on, and moves at along. With an
// error it returns the next record that can be read, or zero.
func (p *playback) read(ctx context.Context, at *Place, before int) (sound int, err error) {
	file, err := p.store.Open(ctx, at.File)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	reader, err := format.NewReader(file, at.File, p.Text)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	if p.ResumeAt.File != "" && at.File == p.files[0] {
		if err := reader.SkipTo(ctx, at.Record); err != nil {
			return reader.NextSound(), err
		}
	}
	for ; ; at.Record++ {
		m, err := reader.Read()
		switch {
		case errors.Is(err, format.ErrEnd):
			return 0, nil
		case err != nil:
			return reader.NextSound(), err
		case ctx.Err() != nil:
			return 0, ctx.Err()
		}
		if err := p.queue(ctx, m, before+at.Record); err != nil {
			return at.Record + 1, reader.Blame(err)
		}
	}
}

func (p *playback) queue(ctx context.Context, m connector.Message, number int) error {
	inPeriod, err := p.Period.Holds(&m)
	if err != nil {
		return fmt.Errorf("%w, which --from and --to need", err)
	}
	if !inPeriod || !p.Filter.Matches(m.Attributes) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.leftOut++
		return nil
	}
	// A message that was replayed and archived again has its first time already.
	if _, stamped := m.Attributes[p.TimestampAttribute]; p.TimestampAttribute != "" && !stamped {
		if m.PublishTime.IsZero() {
			return fmt.Errorf("%w, which --timestamp-attribute needs", format.ErrNoPublishTime)
		}
		m.SetAttribute(p.TimestampAttribute, m.PublishTime.UTC().Format(time.RFC3339Nano))
	}
	size, err := limits.Check(p.Publisher.Topic, &m)
	if err == nil {
		p.unread.put(ctx, record{Message: m, line: number}, size+recordOverhead)
	}
	return err
}

// placeOf returns where the record with that number is. It needs p.mu.
func (p *playback) placeOf(number int) Place {
	i := sort.SearchInts(p.before, number) - 1
	return Place{p.files[i], number - p.before[i]}
}

// explain adds to err what was published, and how to go on. It needs p.mu.
func (p *playback) explain(err error) error {
	var next Place
	var atFault bool
	var sound int
	unread, stoppedReading := errors.AsType[*readError](err)
	switch {
	case len(p.pending) > 0:
		next = p.placeOf(p.pending[0].line)
	case stoppedReading:
		next, sound = unread.at, unread.sound
		atFault = errs.IsPermanent(unread.error) && !errors.Is(err, format.ErrNoPublishTime)
	case p.lastSent > 0:
		next = p.placeOf(p.lastSent)
		next.Record++
	}
	if refused, ok := errors.AsType[*lines.LineError](err); ok && !stoppedReading {
		err, atFault, sound = fmt.Errorf("%s, record %d: %w", filename.Quote(next.File), next.Record, refused.Err), true, next.Record+1
	} else if errors.Is(err, errCutShort) {
		err = errReplayCutShort
	}

	advice := fmt.Sprintf("published: %d", p.published)
	if next.File == "" {
		return fmt.Errorf("%w\n%s", err, advice)
	}
	advice += "\nto go on from there, run it again with --resume-at " + next.String()
	if len(p.pending) > 0 && p.pending[0].line <= p.lastSent {
		advice += " (some messages may then come twice)"
	}
	if atFault && sound > 0 {
		advice += fmt.Sprintf("\nto leave out %s, use --resume-at %v", describeRecords(next.Record, sound), Place{next.File, sound})
	}
	if following := slices.Index(p.files, next.File) + 1; atFault && following < len(p.files) {
		advice += "\nto leave out the rest of that file, use --resume-at " + Place{p.files[following], 1}.String()
	}
	return fmt.Errorf("%w\n%s", err, advice)
}

// describeRecords names the records from one up to, and without, another.
func describeRecords(from, to int) string {
	switch to - from {
	case 0:
		return "the damage, which has cost no record"
	case 1:
		return "that record"
	}
	return fmt.Sprintf("records %d to %d", from, to-1)
}
