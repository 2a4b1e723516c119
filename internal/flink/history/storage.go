package history

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/io/filesystem"
	"github.com/google/renameio/v2/maybe"
)

// storage is one job's folder. Names are relative to it, with slashes.
type storage interface {
	io.Closer
	glob(ctx context.Context, pattern string) ([]string, error)
	open(ctx context.Context, name string) (io.ReadCloser, error)
	// write makes the file appear whole or not at all.
	write(ctx context.Context, name string, content []byte) error
	remove(ctx context.Context, name string) error
}

func openStorage(ctx context.Context, folder, credentialsFile string) (storage, error) {
	if path, ok := strings.CutPrefix(folder, "file:"); ok {
		return disk(filepath.Clean(path)), nil
	}
	if strings.HasPrefix(folder, "/") {
		return disk(folder), nil
	}
	if strings.HasPrefix(folder, "gs://") {
		return openCloud(folder, credentialsFile)
	}
	files, err := filesystem.New(ctx, folder)
	if err != nil {
		return nil, unusable(err)
	}
	remover, ok := files.(filesystem.Remover)
	if !ok {
		return nil, unusable(errors.Join(fmt.Errorf("the file system of %s cannot remove files", folder), files.Close()))
	}
	return bucket{files, remover, folder + "/"}, nil
}

// disk is a folder on this machine. Beam's own local file system does not write atomically.
type disk string

func (d disk) path(name string) string { return filepath.Join(string(d), filepath.FromSlash(name)) }

func (d disk) Close() error { return nil }

func (d disk) glob(_ context.Context, pattern string) ([]string, error) {
	// Glob takes a folder that it cannot read for an empty one.
	if _, err := os.ReadDir(string(d)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, judge(err)
	}
	return fs.Glob(os.DirFS(string(d)), pattern)
}

func (d disk) open(_ context.Context, name string) (io.ReadCloser, error) {
	file, err := os.Open(d.path(name))
	return file, judge(err)
}

func (d disk) write(_ context.Context, name string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(d.path(name)), 0o777); err != nil {
		return judge(err)
	}
	return judge(maybe.WriteFile(d.path(name), content, 0o666))
}

func (d disk) remove(_ context.Context, name string) error {
	return judge(os.RemoveAll(d.path(name)))
}

// sameMoment allows for the coarse clock that stamps files. Checkpoints are further apart.
const sameMoment = 50 * time.Millisecond

// neverCheckpointed reports whether the files that Flink left in a run's folder
// show that its job completed no checkpoint. The folder must hold none now.
//
// Flink deletes a job's last checkpoint only when the job finishes, and leaves
// no chk-N then. Making or deleting a checkpoint changes the modification time
// of the job's folder. Otherwise that is the time of "taskowned", the last
// thing made at the start.
func (d disk) neverCheckpointed(run string) bool {
	jobs, err := os.ReadDir(d.path(run))
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	for _, job := range jobs {
		folder := d.path(run + "/" + job.Name())
		unfinished, _ := fs.Glob(os.DirFS(folder), "chk-*")
		if len(unfinished) == 1 {
			if _, err := os.Stat(filepath.Join(folder, unfinished[0], metadataFile)); errors.Is(err, fs.ErrNotExist) {
				continue
			}
		}
		changed, err := os.Stat(folder)
		started, startErr := os.Stat(filepath.Join(folder, "taskowned"))
		if err != nil || startErr != nil || changed.ModTime().Sub(started.ModTime()).Abs() > sameMoment {
			return false
		}
	}
	return true
}

// bucket is a folder in any other file system that the program has registered with Beam.
type bucket struct {
	filesystem.Interface
	remover filesystem.Remover
	prefix  string
}

func (b bucket) glob(ctx context.Context, pattern string) ([]string, error) {
	names, err := b.List(ctx, b.prefix+pattern)
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], b.prefix)
	}
	return names, judge(err)
}

func (b bucket) open(ctx context.Context, name string) (io.ReadCloser, error) {
	file, err := b.OpenRead(ctx, b.prefix+name)
	return file, judge(err)
}

func (b bucket) write(ctx context.Context, name string, content []byte) error {
	return judge(filesystem.Write(ctx, b.Interface, b.prefix+name, content))
}

func (b bucket) remove(ctx context.Context, name string) error {
	return judge(b.remover.Remove(ctx, b.prefix+name))
}

func read(ctx context.Context, s storage, name string, limit int64) ([]byte, error) {
	file, err := s.open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
