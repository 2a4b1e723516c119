package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/storage"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/iterator"
	"google.golang.org/api/option"

	"github.com/beampubsub/beampubsub/internal/archive/filename"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/status"
)

const (
	bucketScheme = "gs://"
	// lookUpTimeout bounds the look at a bucket before the first write.
	lookUpTimeout = 5 * time.Second
)

// stallLimit is how long one step may take, such as the upload of a chunk, with
// the retries that Google's client makes. Tests shorten it.
var stallLimit = 2 * time.Minute

func splitObject(path string) (bucket, object string, inBucket bool) {
	rest, inBucket := strings.CutPrefix(path, bucketScheme)
	bucket, object, _ = strings.Cut(rest, "/")
	return bucket, object, inBucket
}

// asFolder returns the prefix of the objects under a folder.
func asFolder(object string) string {
	if object = strings.TrimRight(object, "/"); object == "" {
		return ""
	}
	return object + "/"
}

// BucketOf returns the bucket of a path, and the rest of the path.
func (s *Store) BucketOf(path string) (*storage.BucketHandle, string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == nil {
		options := []option.ClientOption{storage.WithJSONReads(), option.WithTelemetryDisabled()}
		if s.Endpoint != "" {
			options = append(options, option.WithEndpoint(s.Endpoint))
		}
		// Google's client itself turns to the emulator, and then takes no credentials.
		if s.CredentialsFile != "" && os.Getenv("STORAGE_EMULATOR_HOST") == "" {
			credentials, err := dial.Credentials(s.CredentialsFile, "devstorage.read_write")
			if err != nil {
				return nil, "", errs.Permanent(err)
			}
			options = append(options, option.WithAuthCredentials(credentials))
		}
		// The context lives on in the token source, so it must not end.
		client, err := storage.NewClient(context.Background(), options...)
		if err != nil {
			return nil, "", fmt.Errorf("cannot connect to Cloud Storage for %s: %w", filename.Quote(path), err)
		}
		s.client = client
	}
	bucket, object, _ := splitObject(path)
	return s.client.Bucket(bucket).Retryer(storage.WithErrorFunc(func(err error) bool {
		retry := storage.ShouldRetry(err)
		if retry {
			logs.Warn("a call to Cloud Storage failed, and is tried again", "path", path, "error", err.Error())
			retrying.RaiseFor(retryShownFor, status.Problem{Kind: status.Retrying, What: "A call to Cloud Storage has failed, and is being retried: " + status.Quote(err)})
		}
		return retry
	})), object, nil
}

// retrying lapses by itself, since Google's client does not tell of a retry that succeeds. It waits 30 s for one at most.
var retrying status.Flag

const retryShownFor = 40 * time.Second

// exchange is a series of calls about one path. It gives up on a step that
// stalls, which Google's client would wait for or retry for ever.
type exchange struct {
	path   string // Quoted, for errors.
	role   string // The IAM role that the calls need.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

const (
	writerRole = "roles/storage.objectCreator"
	readerRole = "roles/storage.objectViewer"
)

func newExchange(ctx context.Context, path, role string) *exchange {
	e := &exchange{path: filename.Quote(path), role: role}
	e.ctx, e.cancel = context.WithCancelCause(ctx)
	return e
}

var errStalled = errors.New("the calls to Cloud Storage were not answered, or kept failing")

// step makes a call that was given e.ctx, and explains its error.
func (e *exchange) step(call func() error) error {
	defer time.AfterFunc(stallLimit, func() { e.cancel(errStalled) }).Stop()
	err := call()
	if err == nil || err == io.EOF || errors.Is(err, iterator.Done) { //nolint:errorlint // A wrapped EOF is a broken connection.
		return err
	}
	var code int
	if refusal, ok := errors.AsType[*googleapi.Error](err); ok {
		code = refusal.Code
	}
	switch {
	case errors.Is(context.Cause(e.ctx), errStalled):
		return fmt.Errorf("%s: %w for %v: check the network (%v)", e.path, errStalled, stallLimit, err) //nolint:errorlint // Not wrapped, or it would pass for a stop's cancellation.
	case code == http.StatusNotFound, errors.Is(err, storage.ErrBucketNotExist), errors.Is(err, storage.ErrObjectNotExist):
		return errs.Permanent(fmt.Errorf("%s does not exist: check the name, or create the bucket", e.path))
	case code == http.StatusForbidden:
		return errs.Permanent(fmt.Errorf("no permission on %s: grant the account %s on the bucket (%q)", e.path, e.role, err.Error()))
	}
	return fmt.Errorf("%s: %w", e.path, err)
}

func (s *Store) listObjects(ctx context.Context, path string, add func(string)) error {
	bucket, object, err := s.BucketOf(path)
	if err != nil {
		return err
	}
	e := newExchange(ctx, path, readerRole)
	defer e.cancel(nil)
	// One listing finds both the object of that name and those in the folder.
	query, folder, found := &storage.Query{Prefix: object}, asFolder(object), false
	if folder != "" {
		query.EndOffset = strings.TrimSuffix(folder, "/") + "0" // The character after the slash.
	}
	if err := query.SetAttrSelection([]string{"Name", "Bucket"}); err != nil {
		return err
	}
	for objects := bucket.Objects(e.ctx, query); ; {
		var next *storage.ObjectAttrs
		switch err := e.step(func() (err error) { next, err = objects.Next(); return err }); {
		case errors.Is(err, iterator.Done) && !found:
			return errs.Permanent(fmt.Errorf("nothing is stored at %s: give a file or a folder, without wildcards", e.path))
		case errors.Is(err, iterator.Done):
			return nil
		case err != nil:
			return err
		}
		within, inFolder := strings.CutPrefix(next.Name, folder)
		found = found || inFolder || next.Name == object
		isFile := !strings.HasSuffix(next.Name, "/")
		if isFile && (next.Name == object || inFolder && !slices.ContainsFunc(strings.Split(within, "/"), isLitter)) {
			add(bucketScheme + bucket.BucketName() + "/" + next.Name)
		}
	}
}

type objectReader struct {
	*exchange
	object *storage.Reader
}

func (s *Store) openObject(ctx context.Context, path string) (io.ReadCloser, error) {
	bucket, object, err := s.BucketOf(path)
	if err != nil {
		return nil, err
	}
	r := &objectReader{exchange: newExchange(ctx, path, readerRole)}
	if err := r.step(func() (err error) { r.object, err = bucket.Object(object).NewReader(r.ctx); return err }); err != nil {
		r.cancel(nil)
		return nil, err
	}
	return r, nil
}

func (r *objectReader) Read(p []byte) (n int, err error) {
	err = r.step(func() (err error) { n, err = r.object.Read(p); return err })
	return n, err
}

func (r *objectReader) Close() error {
	defer r.cancel(nil)
	return r.object.Close()
}
