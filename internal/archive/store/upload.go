package store

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/storage"

	"github.com/beampubsub/beampubsub/internal/client/errs"
)

type bucketFolder struct {
	dir    string
	bucket *storage.BucketHandle
	prefix string
}

func (s *Store) bucketFolder(ctx context.Context, dir string) (Folder, error) {
	bucket, object, err := s.BucketOf(dir)
	if err != nil {
		return nil, err
	}
	// An account that may only create objects cannot look at the bucket, so no
	// other failure means anything.
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	if _, err := bucket.Attrs(ctx); errors.Is(err, storage.ErrBucketNotExist) {
		return nil, errs.Permanent(fmt.Errorf("the bucket of %s does not exist: check the name, or create it", dir))
	}
	return bucketFolder{dir, bucket, asFolder(object)}, nil
}

func (d bucketFolder) Create(ctx context.Context, name func() string) (File, error) {
	return &upload{exchange: newExchange(ctx, d.dir, writerRole), folder: d, name: name}, nil
}

// upload is an object on its way. Cloud Storage shows it only once it is whole,
// and forgets one that is given up, so there is nothing to clean up.
type upload struct {
	*exchange
	folder bucketFolder
	name   func() string

	// head gathers the first bytes, so that a small file takes one request.
	head   []byte
	object *storage.Writer
}

func (u *upload) Write(p []byte) (int, error) {
	if u.object == nil && len(u.head)+len(p) <= NamedLateBytes {
		u.head = append(u.head, p...)
		return len(p), nil
	}
	if err := u.begin(NamedLateBytes); err != nil {
		return 0, err
	}
	return len(p), u.send(p)
}

// begin starts the upload, unless it has started.
func (u *upload) begin(chunkBytes int) error {
	if u.object != nil {
		return nil
	}
	// DoesNotExist also makes the upload idempotent, so that Google's client
	// retries it.
	u.object = u.folder.bucket.Object(u.folder.prefix + u.name()).If(storage.Conditions{DoesNotExist: true}).NewWriter(u.ctx)
	u.object.ChunkSize, u.object.ChunkRetryDeadline, u.object.ContentType = chunkBytes, stallLimit, "application/octet-stream"
	head := u.head
	u.head = nil
	return u.send(head)
}

func (u *upload) send(p []byte) error {
	return u.step(func() error {
		_, err := u.object.Write(p)
		return err
	})
}

func (u *upload) Commit() error {
	defer u.Discard()
	if err := u.begin(len(u.head) + 1); err != nil {
		return err
	}
	return u.step(u.object.Close)
}

func (u *upload) Discard() { u.cancel(nil) }
