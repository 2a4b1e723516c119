// Package rolling writes a stream of messages to one file after another, and
// says when what it was given is durable.
package rolling

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/archive/filename"
	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/archive/store"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// The defaults of a Config. docs/archive.md gives the reasons.
const (
	DefaultFileDuration = 5 * time.Minute
	DefaultFileBytes    = 256 << 20
)

// MaxFileMessages bounds the ack IDs that wait in memory for one file, which
// take about 200 bytes each.
const MaxFileMessages = 100_000

const _ uint = format.MaxRecords - MaxFileMessages // This fails to compile if seals cannot number them all.

// Config describes a Writer. It travels to workers as JSON.
type Config struct {
	Dir             string
	CredentialsFile string
	Format          format.Format
	Suffix          string

	// A file is finished when it reaches either limit, or MaxFileMessages.
	FileDuration time.Duration
	FileBytes    int
}

// Writer has at most one file open, and is safe for concurrent use.
//
// Its first failure is final. So when a file is durable, all before it are too,
// and no ordering key has a gap in the archive.
type Writer struct {
	config  Config
	store   *store.Store
	folder  store.Folder
	metrics *metrics.Archive

	// life ends with Release, and with it every call to the store.
	life    context.Context
	release context.CancelFunc

	mu       sync.Mutex
	open     *file // nil between files
	failure  error
	reported bool
}

// file is the file that is being written.
type file struct {
	store.File
	encoder         format.Encoder
	began, due      time.Time
	timer           *time.Timer
	untrack         func()
	messages, bytes int
	waiting         []func(durable bool)
}

var errClosed = errors.New("the archive is closed")

// Open prepares the folder. End the Writer with Close and Release, through
// package shutdown.
func Open(ctx context.Context, config Config) (*Writer, error) {
	w := &Writer{config: config, store: &store.Store{CredentialsFile: config.CredentialsFile}, metrics: metrics.ForArchive(config.Dir)}
	var err error
	if w.folder, err = w.store.Folder(ctx, config.Dir, config.FileBytes); err != nil {
		w.store.Close()
		w.fail(err)
		return nil, w.failure
	}
	w.life, w.release = context.WithCancel(context.Background())
	return w, nil
}

// Append adds m to the open file, and finishes that if it is now full. It keeps
// nothing of m.
//
// inOrder is for a message of an ordered subscription, whose key may move to
// another writer. Its file is kept below [store.NamedLateBytes], and so is
// named only when it is finished. Names then sort in the order of the acks.
func (w *Writer) Append(m *connector.Message, inOrder bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == nil && w.open == nil {
		w.begin()
	}
	if w.failure != nil {
		return w.report()
	}
	f, limit := w.open, w.config.FileBytes
	if inOrder {
		limit = min(limit, store.NamedLateBytes/2)
	}
	switch n, err := f.encoder.Append(m); {
	case errors.Is(err, format.ErrUnfit):
		return err
	case err != nil:
		w.end(err)
	default:
		if f.messages, f.bytes = f.messages+1, f.bytes+n; f.bytes >= limit || f.messages >= MaxFileMessages {
			w.finish()
		}
	}
	return w.report()
}

// Notify calls done once: with true when all that has been appended is durable,
// or with false if it never will be. The open file is finished no later than
// maxAge after it was begun. done must not block, nor call the Writer.
func (w *Writer) Notify(maxAge time.Duration, done func(durable bool)) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	f := w.open
	if f == nil {
		done(w.failure == nil)
		return w.report()
	}
	f.waiting = append(f.waiting, done)
	if due := f.began.Add(maxAge); due.Before(f.due) {
		f.due = due
		f.timer.Reset(time.Until(due))
	}
	return nil
}

// Finish returns nil once all that has been appended is durable.
func (w *Writer) Finish() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.finish()
	return w.report()
}

// Close finishes the open file. It returns only a failure that no other call has.
func (w *Writer) Close(context.Context) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.finish(); !w.reported {
		err = w.failure
	}
	w.failure, w.reported = errClosed, true
	return err
}

// Release gives up a file that Close is still finishing.
func (w *Writer) Release() {
	w.release()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open != nil {
		w.end(errClosed)
	}
	w.failure, w.reported = errClosed, true
	w.store.Close()
}

// The methods below need w.mu.

func (w *Writer) report() error {
	w.reported = w.failure != nil
	return w.failure
}

func (w *Writer) begin() {
	created, err := w.folder.Create(w.life, func() string { return filename.New(w.config.Suffix) })
	if err != nil {
		w.fail(err)
		return
	}
	f := &file{File: created, began: time.Now()}
	f.due = f.began.Add(w.config.FileDuration)
	f.untrack = w.metrics.OpenFileAge.Track(func() time.Time { return f.began })
	f.timer = time.AfterFunc(w.config.FileDuration, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.open == f {
			w.finish()
		}
	})
	w.open = f
	if f.encoder, err = w.config.Format.NewEncoder(created); err != nil {
		w.end(err)
	}
}

func (w *Writer) finish() {
	f := w.open
	if f == nil {
		return
	}
	err := f.encoder.Finish()
	if err == nil && f.messages > 0 {
		err = f.Commit()
	}
	w.end(err)
}

// end lets go of the open file, which is durable unless there is an err.
func (w *Writer) end(err error) {
	f := w.open
	w.open = nil
	f.timer.Stop()
	f.untrack()
	switch {
	case err != nil:
		f.Discard()
		w.fail(err)
	case f.messages == 0:
		f.Discard()
	default:
		w.metrics.Files.Inc()
		w.metrics.Messages.Add(float64(f.messages))
		w.metrics.Bytes.Add(float64(f.bytes))
		logs.Debug("finished a file", "dir", w.config.Dir, "messages", f.messages, "bytes", f.bytes)
	}
	for _, done := range f.waiting {
		done(err == nil)
	}
}

func (w *Writer) fail(err error) {
	w.failure = fmt.Errorf("cannot archive to %s: %w", w.config.Dir, err)
	w.metrics.FailedFiles.Inc()
}
