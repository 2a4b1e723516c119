// Package store keeps an archive's files, in a local folder or in Cloud Storage.
// A file that is being written cannot be seen under its name until it is whole
// and durable.
package store

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"cloud.google.com/go/storage"
)

// NamedLateBytes is the size up to which a file is given its name only when it
// is committed. A larger one in Cloud Storage is named when it outgrows this.
const NamedLateBytes = 8 << 20

// Store reaches paths of both kinds. Its zero value is ready for use, and
// connects to Cloud Storage when it is first given a gs:// path.
type Store struct {
	// CredentialsFile, if set, replaces Application Default Credentials.
	CredentialsFile string
	// Endpoint, if set, replaces the URL of Cloud Storage's JSON API.
	Endpoint string

	mu     sync.Mutex
	client *storage.Client
}

// Folder is a place for new files. Several processes may share one.
type Folder interface {
	// Create begins a file, whose calls fail once ctx has ended. It calls name at
	// most once, for the file's path within the folder, written with slashes.
	Create(ctx context.Context, name func() string) (File, error)
}

// File is an unfinished file. End it with Commit or Discard.
type File interface {
	io.Writer
	// Commit returns nil once the file is durable under its name.
	Commit() error
	// Discard removes what was written, unless it was committed.
	Discard()
}

var urlScheme = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]+://`)

// Resolve checks a path, and makes a local one absolute, so that it means the
// same to a worker with another working directory.
func Resolve(path string) (string, error) {
	bucket, _, inBucket := splitObject(path)
	switch {
	case path == "":
		return "", fmt.Errorf("the path is empty: give a local one, or %sBUCKET/FOLDER", bucketScheme)
	case inBucket && bucket == "":
		return "", fmt.Errorf("%q names no bucket: write %sBUCKET/FOLDER", path, bucketScheme)
	case inBucket:
		return strings.TrimRight(path, "/"), nil
	case urlScheme.MatchString(path), strings.HasPrefix(path, "gs:"):
		return "", fmt.Errorf("%q is neither a local path nor %sBUCKET/FOLDER", path, bucketScheme)
	}
	return filepath.Abs(path)
}

// Folder prepares dir for files of up to about fileBytes, and fails if it can tell
// that writes would.
func (s *Store) Folder(ctx context.Context, dir string, fileBytes int) (Folder, error) {
	if _, _, inBucket := splitObject(dir); inBucket {
		return s.bucketFolder(ctx, dir)
	}
	return openLocalFolder(dir, fileBytes)
}

// List returns the finished files that paths name. They come in the order of
// paths, and a folder's, at any depth, in the order of their names. A file that
// is named twice comes once.
func (s *Store) List(ctx context.Context, paths ...string) ([]string, error) {
	var files []string
	listed := map[string]bool{}
	add := func(file string) {
		if !listed[file] && !isLitter(filepath.Base(file)) { // A shell's * names litter too.
			listed[file], files = true, append(files, file)
		}
	}
	for _, path := range paths {
		var err error
		if _, _, inBucket := splitObject(path); inBucket {
			err = s.listObjects(ctx, path, add)
		} else {
			err = listLocal(ctx, filepath.Clean(path), add)
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// Open opens a file that List returned.
func (s *Store) Open(ctx context.Context, file string) (io.ReadCloser, error) {
	if _, _, inBucket := splitObject(file); inBucket {
		return s.openObject(ctx, file)
	}
	return openLocal(file)
}

// Close frees the connections to Cloud Storage. Calls under way are not waited for.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		_ = s.client.Close() // Close only drops idle connections.
	}
}
