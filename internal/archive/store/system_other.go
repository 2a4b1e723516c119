//go:build !unix || aix

package store

import (
	"errors"
	"math"
	"os"
)

const canLock = false

func tryLock(*os.File) error { return errors.ErrUnsupported }

func fileSizeLimit() uint64 { return math.MaxUint64 }

// syncDir does nothing: Windows cannot sync a folder.
func syncDir(string) error { return nil }
