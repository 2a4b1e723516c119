package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/beampubsub/beampubsub/internal/archive/filename"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// fsync is replaced by tests, since only a power cut would show that it is missing.
var fsync = (*os.File).Sync

type localFolder struct{ dir string }

// probeBytes is the least free room that a folder must have. It is less than a
// whole file, since a small disk may be enough for files that end by their age.
const probeBytes = 1 << 20

// workedBefore has the folders that have taken data from this process.
var workedBefore sync.Map

func openLocalFolder(dir string, fileBytes int) (Folder, error) {
	if limit := fileSizeLimit(); limit <= uint64(fileBytes) {
		return nil, explainLocal(fmt.Errorf("%w: this process may write files of %d bytes, and an archive's grow past %d", syscall.EFBIG, limit, fileBytes))
	}
	if err := makeDirs(dir); err != nil {
		return nil, explainLocal(err)
	}
	removeAbandoned(dir)
	folder := localFolder{dir}
	if err := folder.probe(min(fileBytes, probeBytes)); err != nil {
		// A job that has run restarts until there is room. One that could never
		// write fails at once, so that it does not seem to run.
		if _, worked := workedBefore.Load(dir); !worked {
			err = errs.Permanent(err)
		}
		return nil, err
	}
	workedBefore.Store(dir, true)
	return folder, nil
}

// probe writes a file of size bytes and removes it. A full disk would still
// take an empty file, and finding out with real messages would use up a
// delivery attempt of each at every start.
func (d localFolder) probe(size int) error {
	f, err := d.create(context.Background(), nil)
	if err != nil {
		return err
	}
	defer f.Discard()
	// Random, since a file system may compress; synced, since some refuse only then.
	if _, err := io.CopyN(f, rand.Reader, int64(size)); err != nil {
		return err
	}
	return explainLocal(fsync(f.file))
}

func (d localFolder) Create(ctx context.Context, name func() string) (File, error) {
	f, err := d.create(ctx, name)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d localFolder) create(ctx context.Context, name func() string) (*localFile, error) {
	for {
		file, err := os.OpenFile(filepath.Join(d.dir, unfinishedName(rand.Text())), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return nil, explainLocal(err)
		}
		f := &localFile{ctx: ctx, dir: d.dir, name: name, file: file}
		// Until it is locked, another process's clean-up may take it for abandoned.
		if !errors.Is(tryLock(file), errLocked) && !errors.Is(f.checkIntact(), fs.ErrNotExist) {
			return f, nil
		}
		f.Discard()
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
}

type localFile struct {
	ctx  context.Context
	dir  string
	name func() string
	file *os.File
	size int64
}

func (f *localFile) Write(p []byte) (int, error) {
	n, err := f.file.Write(p)
	f.size += int64(n)
	return n, explainLocal(err)
}

func (f *localFile) Commit() error {
	if err := fsync(f.file); err != nil {
		return explainLocal(err)
	}
	if err := f.checkIntact(); err != nil {
		return fmt.Errorf("another program removed or changed an unfinished file, which it must leave alone: %w", err)
	}
	if err := f.ctx.Err(); err != nil {
		return err
	}
	return explainLocal(f.rename(filepath.Join(f.dir, filepath.FromSlash(f.name()))))
}

func (f *localFile) rename(final string) error {
	defer f.file.Close() // Last, since that gives up the lock.
	if !canLock {
		f.file.Close() // Windows renames no open file.
	}
	if err := os.MkdirAll(filepath.Dir(final), 0o777); err != nil {
		return err
	}
	if err := os.Rename(f.file.Name(), final); err != nil {
		return err
	}
	// The dated folder may be new, and its maker may not have synced it yet.
	return errors.Join(syncDir(filepath.Dir(final)), syncDir(f.dir))
}

// checkIntact fails unless the file is still under its unfinished name, as it was written.
func (f *localFile) checkIntact() error {
	opened, err := f.file.Stat()
	if err != nil {
		return err
	}
	named, err := os.Stat(f.file.Name())
	if err == nil && (!os.SameFile(opened, named) || named.Size() != f.size) {
		return fmt.Errorf("%s is not what was written", f.file.Name())
	}
	return err
}

func (f *localFile) Discard() {
	f.file.Close()
	_ = os.Remove(f.file.Name()) // If it stays, a later clean-up removes it.
}

// makeDirs is os.MkdirAll for folders that must survive a power cut.
func makeDirs(dir string) error {
	existing := dir
	for ; existing != filepath.Dir(existing); existing = filepath.Dir(existing) {
		if _, err := os.Stat(existing); err == nil {
			break
		}
	}
	err := os.MkdirAll(dir, 0o777)
	for ; err == nil && dir != existing; dir = filepath.Dir(dir) {
		err = syncDir(filepath.Dir(dir))
	}
	return err
}

// explainLocal adds the fix. A full disk is not permanent: room may be made.
func explainLocal(err error) error {
	switch {
	case errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("%w: make room on the disk", err)
	case errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w: make room on the disk, or raise this user's quota", err)
	case errors.Is(err, syscall.EFBIG):
		return errs.Permanent(fmt.Errorf("%w: raise the limit on the size of files (ulimit -f), or lower archive.FileBytes", err))
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS), errors.Is(err, syscall.ENOTDIR):
		return errs.Permanent(fmt.Errorf("%w: give a folder that this user can write to", err))
	}
	return err
}

func listLocal(ctx context.Context, path string, add func(string)) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return errs.Permanent(quotePath(err))
	case info.IsDir():
		return errs.Permanent(quotePath(walk(ctx, path, []fs.FileInfo{info}, add)))
	}
	add(path)
	return nil
}

// walk follows links, which filepath.WalkDir would leave out in silence.
func walk(ctx context.Context, dir string, ancestors []fs.FileInfo, add func(string)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if isLitter(entry.Name()) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		switch {
		case err != nil:
		case info.Mode().IsRegular():
			add(path)
		case info.IsDir() && !slices.ContainsFunc(ancestors, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
			err = walk(ctx, path, append(ancestors, info), add)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func openLocal(path string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errs.Permanent(quotePath(err))
	}
	return localReader{file}, nil
}

type localReader struct{ io.ReadCloser }

func (r localReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	return n, quotePath(err)
}

// quotePath makes the path in an error of package os fit to be printed.
func quotePath(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return &fs.PathError{Op: failed.Op, Path: filename.Quote(failed.Path), Err: failed.Err}
	}
	return err
}
