// Package filename makes the names of an archive's files, tells what a name
// says about its file, and puts any name safely in a message.
package filename

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"time"
)

var latest struct {
	sync.Mutex
	time.Time
}

// New returns a path that sorts after all that this process has made, even if
// the clock is set back.
func New(suffix string) string {
	latest.Lock()
	defer latest.Unlock()
	at := time.Now().UTC().Truncate(time.Microsecond)
	if !at.After(latest.Time) {
		at = latest.Add(time.Microsecond)
	}
	latest.Time = at
	return at.Format("2006-01-02/2006-01-02T15-04-05.000000Z_") + rand.Text()[:12] + suffix
}

var ours = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{6}Z_[A-Z2-7]{12}`)

// IsOurs reports whether the file's name contains one that New made. A copy of
// the file may have added to it.
func IsOurs(path string) bool { return ours.MatchString(filepath.Base(path)) }

// special matches a character that means something to a terminal, a shell or
// JSON, and a byte that is not UTF-8.
var special = regexp.MustCompile(`[^\pL\pN_@+=:,./-]`)

// Quote returns path for a message: as it is, or as a Go string if it has a
// special character.
func Quote(path string) string {
	if special.MatchString(filepath.ToSlash(path)) {
		return strconv.Quote(path)
	}
	return path
}

// Escape writes the special characters of path as a URL does. The result needs
// no quotes in any shell, and is the same within JSON.
func Escape(path string) string {
	return special.ReplaceAllStringFunc(filepath.ToSlash(path), func(found string) (escaped string) {
		for _, b := range []byte(found) {
			escaped += fmt.Sprintf("%%%02X", b)
		}
		return escaped
	})
}
