package statedir

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/gofrs/flock"

	"github.com/beampubsub/beampubsub/internal/client/names"
)

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// folderName is safe on any file system. The resource's ID is in it only for a
// person: the hash of identity tells folders apart.
func folderName(prefix, resource, identity string) string {
	hash := sha256.Sum256([]byte(identity))
	return fmt.Sprintf("%s%.60s-%x", prefix, unsafeInName.ReplaceAllString(names.ID(resource), "_"), hash[:10])
}

// tryLock makes the folder if it is missing. The system frees the lock of a process that dies.
func tryLock(folder string) (lock *flock.Flock, locked bool, err error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, false, err
	}
	lock = flock.New(filepath.Join(folder, "lock"), flock.SetPermissions(0o600))
	locked, err = lock.TryLock()
	return lock, locked, err
}

// write replaces a file of a locked folder, whole or not at all.
func write(folder, name, text string) error {
	path := filepath.Join(folder, name)
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err := cmp.Or(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	defer syncFolder(folder)
	return os.Rename(file.Name(), path)
}

// syncFolder makes a rename or a removal outlast a loss of power.
func syncFolder(folder string) {
	if dir, err := os.Open(folder); err == nil {
		_ = dir.Sync() // Windows and some file systems cannot sync a folder.
		dir.Close()
	}
}
