package history

import (
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	gcs "cloud.google.com/go/storage"
	"google.golang.org/api/iterator"

	"github.com/beampubsub/beampubsub/internal/archive/store"
)

// callTimeout ends a call that Google's client would retry for ever.
const callTimeout = 2 * time.Minute

// cloudEndpoint is set by tests, since an emulator is given no credentials.
var cloudEndpoint string

// cloud is a folder in Cloud Storage. Beam's own file system for it takes no credentials.
type cloud struct {
	client *store.Store
	bucket *gcs.BucketHandle
	prefix string
}

func openCloud(folder, credentialsFile string) (storage, error) {
	client := &store.Store{CredentialsFile: credentialsFile, Endpoint: cloudEndpoint}
	bucket, object, err := client.BucketOf(folder)
	if err != nil {
		return nil, unusable(err) // BucketOf has only looked for credentials, so this is no outage.
	}
	return cloud{client, bucket, object + "/"}, nil
}

func (c cloud) Close() error {
	c.client.Close()
	return nil
}

func (c cloud) glob(ctx context.Context, pattern string) (names []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	fixed, _, _ := strings.Cut(pattern, "*")
	query := &gcs.Query{Prefix: c.prefix + fixed}
	if !strings.Contains(pattern, "/") {
		query.Delimiter = "/" // This leaves out the many files of checkpoints.
	}
	for objects := c.bucket.Objects(ctx, query); ; {
		object, err := objects.Next()
		if errors.Is(err, iterator.Done) {
			return names, nil
		}
		if err != nil {
			return nil, judgeCloud(err)
		}
		name := strings.TrimPrefix(object.Name, c.prefix)
		if matches, _ := path.Match(pattern, name); matches { // The patterns are our own.
			names = append(names, name)
		}
	}
}

func (c cloud) open(ctx context.Context, name string) (io.ReadCloser, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	object, err := c.bucket.Object(c.prefix + name).NewReader(ctx)
	if err != nil {
		cancel()
		return nil, judgeCloud(err)
	}
	return download{object, cancel}, nil
}

type download struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (d download) Close() error {
	defer d.cancel()
	return d.ReadCloser.Close()
}

func (c cloud) write(ctx context.Context, name string, content []byte) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	object := c.bucket.Object(c.prefix + name).NewWriter(ctx)
	object.ChunkSize = 0 // One request, which is not repeated.
	if _, err := object.Write(content); err != nil {
		return judgeCloud(err)
	}
	return judgeCloud(object.Close())
}

func (c cloud) remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return judgeCloud(c.bucket.Object(c.prefix + name).Retryer(gcs.WithPolicy(gcs.RetryNever)).Delete(ctx))
}
