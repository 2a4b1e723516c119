//go:build unix && !aix

package store

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

const canLock = true

// tryLock locks file until it is closed. It gives errLocked if another holds
// it, and some other error on a file system without locks.
func tryLock(file *os.File) error {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errLocked
	}
	return err
}

// fileSizeLimit returns the size past which this process may write no file.
func fileSizeLimit() uint64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return math.MaxUint64
	}
	return uint64(limit.Cur) //nolint:unconvert // It is signed on FreeBSD.
}

// syncDir makes the names in dir durable.
func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	// Some network file systems refuse, as their server has done it already.
	if err := fsync(file); !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
