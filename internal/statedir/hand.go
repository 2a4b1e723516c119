package statedir

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/edsrzf/mmap-go"
	"github.com/gofrs/flock"
)

const (
	handPrefix = "hand-"
	handFile   = "in-hand"
)

type rootKey struct{}

// WithRoot returns a context whose workers use dir as the state folder, unless that is empty.
func WithRoot(ctx context.Context, dir string) context.Context {
	return context.WithValue(ctx, rootKey{}, dir)
}

// HandPath returns the file for the note of which messages of a subscription are in hand, or "" if there is no state folder.
func HandPath(ctx context.Context, s Subscription) string {
	dir, _ := ctx.Value(rootKey{}).(string)
	root, _, err := findRoot(dir)
	if err != nil {
		return ""
	}
	return filepath.Join(root, folderName(handPrefix, s.Name, s.line()), handFile)
}

// A Hand is that file, mapped into memory, so it stays as the process left it
// however the process ends. A Hand holds the file's lock: keep it for as long
// as the process runs.
type Hand struct {
	Memory []byte
	lock   *flock.Flock
}

// MapHand locks and maps the file at path. A file that is missing or has
// another size is made anew, full of zeros.
func MapHand(path string, size int) (*Hand, error) {
	lock, locked, err := tryLock(filepath.Dir(path))
	if err != nil {
		return nil, err
	} else if !locked {
		return nil, errors.New("another process that reads the subscription has " + path)
	}
	if info, missing := os.Stat(path); missing != nil || info.Size() != int64(size) {
		// Write every byte, since on a full disk a store to a hole in a mapped file
		// would end the process.
		err = write(filepath.Dir(path), handFile, string(make([]byte, size)))
	}
	h := &Hand{lock: lock}
	if err == nil {
		h.Memory, err = mapFile(path)
	}
	if err != nil {
		return nil, errors.Join(err, h.lock.Close())
	}
	return h, nil
}

func mapFile(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return mmap.Map(file, mmap.RDWR, 0)
}
