package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/logs"
)

// A local file is written as .beampubsub-HOST-RANDOM.unfinished, and its writer
// holds a lock on it, which the system gives up when the process dies.
const (
	unfinishedPrefix = ".beampubsub-"
	unfinishedSuffix = ".unfinished"

	// LongestUnfinished is the longest that a writer may keep a file open.
	LongestUnfinished = 12 * time.Hour
)

var errLocked = errors.New("another writer holds the file")

// hostPrefix begins the names of this host's unfinished files. It has a hash of
// the host's name, which may not be fit for a file's name.
var hostPrefix = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	hash := sha256.Sum256([]byte(host))
	return fmt.Sprintf("%s%x-", unfinishedPrefix, hash[:6])
})

func unfinishedName(random string) string { return hostPrefix() + random + unfinishedSuffix }

func isUnfinished(name string) bool {
	return strings.HasPrefix(name, unfinishedPrefix) && strings.HasSuffix(name, unfinishedSuffix)
}

// removeAbandoned removes the unfinished files whose writers are surely gone.
// None of their messages was acked. What it cannot remove only takes up room.
func removeAbandoned(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if isUnfinished(entry.Name()) && entry.Type().IsRegular() && removeIfAbandoned(path) {
			logs.Info("removed an unfinished file whose writer is gone; its messages were not acked", "file", path)
		}
	}
}

// removeIfAbandoned trusts a free lock only for a file of this host, since a
// network file system may not share locks. Any other must have lain untouched
// for longer than a writer keeps a file open.
func removeIfAbandoned(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	stale := time.Since(info.ModTime()) > 2*LongestUnfinished
	if !canLock {
		return stale && os.Remove(path) == nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	err = tryLock(file)
	diedHere := err == nil && strings.HasPrefix(info.Name(), hostPrefix())
	return (diedHere || stale && !errors.Is(err, errLocked)) && os.Remove(path) == nil
}
