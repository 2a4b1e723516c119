package errs

import "strings"

// SaysNeverAnswered reports whether err has the words of [NeverAnswered]. It is
// for an error that came from another process, as text.
func SaysNeverAnswered(err error) bool {
	return IsPermanent(err) && strings.Contains(err.Error(), " does not answer for ")
}
