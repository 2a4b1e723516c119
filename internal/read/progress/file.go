package progress

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/status"
)

const (
	// FileName is that of the record in a job's folder.
	FileName = "progress"
	// The file is written anew once it has grown by its own size, and by slack.
	slack = 1 << 20
	// retryAfter is the time between tries of a disk that has failed.
	retryAfter = 10 * time.Second
)

// file is where a record lies. Its lock comes before the record's, and is held while the disk works.
type file struct {
	mu   sync.Mutex
	path string // Empty for none.
	// log is nil until the record has been written whole, and after a failure.
	log *os.File
	// room is how many more bytes may be appended before the file is written
	// anew. unsynced says that some of the file is only in the page cache.
	room     int
	unsynced bool
	// spare is swapped with the record's buffer of frames at each write, so that
	// both are reused.
	spare []byte
	// failure is the error of the latest write, and failed is when that write
	// failed.
	failure          error
	failed           time.Time
	lost, unwritable status.Flag
}

// lossShownFor is how long the status tells of a record that was lost.
const lossShownFor = time.Hour

// Open reads the record in a folder, which the caller has locked, and keeps it
// there from now on. A file that cannot be used is replaced, with a warning.
func (r *Record) Open(folder string) {
	r.file.path = filepath.Join(folder, FileName)
	data, err := os.ReadFile(r.file.path)
	if err == nil {
		err = r.load(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		logs.Warn("the progress record is lost, in whole or in part, so what the last run had in flight may be counted twice", "file", r.file.path, "because", err.Error())
		r.file.lost.RaiseFor(lossShownFor, status.Problem{Kind: status.NoRecord, What: fmt.Sprintf("The progress record %s was lost, in whole or in part, so what the last run had in flight may be counted twice: %s", r.file.path, status.Quote(err))})
	}
	if info, err := os.Stat(r.file.path); err == nil && r.epoch > 0 && !r.stopped {
		r.died = slices.MinFunc([]time.Time{info.ModTime(), time.Now()}, time.Time.Compare)
	}
}

// write appends what has changed. A disk that fails stops no job: see [file.settle].
func (r *Record) write(durably bool) {
	f := &r.file
	f.mu.Lock()
	defer f.mu.Unlock()
	r.mu.Lock()
	frames, outdated := r.unwritten, r.outdated
	r.unwritten, f.spare = f.spare[:0], frames
	r.mu.Unlock()
	if f.room -= len(frames); f.log == nil || outdated || f.room < 0 {
		if time.Since(f.failed) >= retryAfter {
			r.replace()
		}
		return
	}
	var err error
	if len(frames) > 0 {
		_, err = f.log.Write(frames)
		f.unsynced = true
	}
	if err == nil && durably && f.unsynced {
		err, f.unsynced = f.log.Sync(), false
	}
	f.settle(err)
}

// replace puts a snapshot in the place of the file, in one step, and durably.
func (r *Record) replace() {
	f := &r.file
	if f.path == "" {
		return
	}
	r.mu.Lock()
	data := r.snapshot()
	r.unwritten, r.outdated = nil, false
	r.mu.Unlock()
	f.closeLog()
	f.room, f.unsynced = len(data)+slack, false
	f.settle(f.create(data))
}

func (f *file) create(data []byte) error {
	next, err := os.OpenFile(f.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = next.Write(data)
	if err = errors.Join(err, next.Sync(), next.Close()); err == nil {
		err = os.Rename(next.Name(), f.path)
	}
	if err != nil {
		return err
	}
	if folder, err := os.Open(filepath.Dir(f.path)); err == nil {
		_, _ = folder.Sync(), folder.Close() // Windows and some network file systems refuse to sync a folder, and need not.
	}
	f.log, err = os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND, 0)
	return err
}

// settle takes the outcome of a write. After a failure the record goes on in memory,
// and the file is removed, since it would make the next start wait for acked messages.
func (f *file) settle(err error) {
	switch f.failure = err; {
	case err == nil && !f.failed.IsZero():
		f.failed = time.Time{}
		f.unwritable.Lower()
		logs.Info("the progress record is being written again", "file", f.path)
	case err != nil:
		f.closeLog()
		_, _ = os.Remove(f.path), os.Remove(f.path+".new")
		if f.failed.IsZero() {
			logs.Warn("the progress record cannot be written, so a restart may count twice what is in flight: make room on its disk, or name another folder with pipelines.StateDir or BEAMPUBSUB_STATE_DIR", "file", f.path, "error", err.Error())
		}
		f.failed = time.Now()
		f.unwritable.Raise(status.Problem{Kind: status.NoRecord, What: "The progress record cannot be written, so a restart may count twice what is in flight. The cause: " + status.Quote(err)})
	}
}

func (f *file) closeLog() {
	if f.log != nil {
		_ = f.log.Close() // All that must be durable has been synced.
		f.log = nil
	}
}

// close closes the file and forgets its path, so that a bundle that outlives
// its job cannot write. It returns the error of the last write.
func (f *file) close() error {
	defer f.lost.Lower()
	defer f.unwritable.Lower()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closeLog()
	f.path = ""
	return f.failure
}
