package errs

import (
	"fmt"
	"sync/atomic"
)

var inCommand atomic.Bool

// NameFlags makes [Setting] give flags from now on. The command calls it first
// thing, in its worker mode too.
func NameFlags() { inCommand.Store(true) }

// Setting names a setting in an error or a log line as its reader knows it: by
// the library's option, or in the command by the flag.
//
// The choice is made where the text is written, because a DoFn's error reaches
// the submitter only as text.
func Setting(option, flag string) string {
	if inCommand.Load() {
		return flag
	}
	return option
}

// FromTransform puts the name of the transform that refuses its arguments before
// err. The command's user has called no transform, and gets err as it is.
func FromTransform(name string, err error) error {
	if inCommand.Load() {
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}
