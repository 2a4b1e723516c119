//go:build !unix || aix

package store

import (
	"errors"
	"os"
)

const canLock = false

func tryLock(*os.File) error { return errors.ErrUnsupported }

// syncDir does nothing: Windows cannot sync a folder.
func syncDir(string) error { return nil }
