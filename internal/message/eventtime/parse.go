package eventtime

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// maxLength is above that of any form that is read.
const maxLength = 100

// What Parse had to assume.
const (
	assumedSeconds = "it is read as seconds since the epoch"
	assumedUTC     = "it has no time zone, and is read as UTC"
)

var (
	errUnreadable = errors.New("it is neither epoch milliseconds nor a date and time such as 2026-01-02T15:04:05Z")
	errAmbiguous  = errors.New("it can be read in more than one way: write RFC 3339")
	errTooEarly   = errors.New("it is before 1970")
)

// Parse reads a timestamp as programs and databases print one. Where the text
// leaves the unit or the zone open, assumed says what was taken.
func Parse(text string) (t time.Time, assumed string, err error) {
	text = strings.Trim(text, " \t\r\n\"")
	whole, fraction, _ := strings.Cut(text, ".")
	switch {
	case len(text) > maxLength:
		err = errUnreadable
	case whole != "" && allDigits(whole) && allDigits(fraction):
		t, assumed, err = parseEpoch(whole, fraction)
	default:
		if t, err = time.Parse(time.RFC3339Nano, text); err != nil {
			t, assumed, err = parseLoose(text)
		}
	}
	if err != nil {
		return time.Time{}, "", err
	}
	// Beam's Go SDK puts earlier times in the wrong window, and most are zero values.
	if t.Unix() < 0 {
		return time.Time{}, "", errTooEarly
	}
	return t.UTC(), assumed, nil
}

func allDigits(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' })
}

// parseEpoch tells the unit by the size of the number, since no two units give
// a likely date for the same number.
func parseEpoch(whole, fraction string) (time.Time, string, error) {
	n, err := strconv.ParseInt(whole, 10, 64)
	if err != nil {
		return time.Time{}, "", errUnreadable
	}
	billionths, _ := strconv.ParseInt((fraction + "000000000")[:9], 10, 64)
	switch {
	case n < 1e9:
		return time.Time{}, "", errAmbiguous
	case n < 1e11:
		return time.Unix(n, billionths), assumedSeconds, nil
	case n < 1e14:
		if _, err := time.Parse("200601021504", whole); err == nil && n < 2100e8 {
			return time.Time{}, "", errAmbiguous
		}
		return time.UnixMilli(n).Add(time.Duration(billionths / 1e3)), "", nil
	case n < 1e17:
		return time.UnixMicro(n), "", nil
	default:
		return time.Unix(0, n), "", nil
	}
}

var (
	// trailer is what follows the offset in Java's ZonedDateTime, JavaScript's
	// Date and Go's Time.
	trailer = regexp.MustCompile(`(\[[\w/+:-]+\]| \([^()]*\)| M=[+-][\d.]+)$`)
	// zone is last in the text. A name counts only if it is UTC's, since others
	// are ambiguous, or if an offset comes before it.
	zone = regexp.MustCompile(`^(.*?\d) ?(?:Z|UTC|GMT|(?:UTC|GMT)?([+-]\d\d)(?::?(\d\d))?(?: [A-Z]{3,5}| [+-]\d{2,4})?)$`)

	layouts = []string{
		"2006-01-02T15:04:05", "2006-01-02 15:04:05", "2006-01-02T15:04", "2006-01-02 15:04",
		"20060102T150405", "2006/01/02 15:04:05",
		"Mon, 2 Jan 2006 15:04:05", "2 Jan 2006 15:04:05", "Mon Jan 2 2006 15:04:05",
	}
)

func parseLoose(text string) (time.Time, string, error) {
	text = strings.ToUpper(text)
	bare := trailer.ReplaceAllString(text, "")
	t, assumed, err := parseBare(bare)
	if assumed != "" && bare != text {
		// The trailer alone names the zone, so UTC would be a wrong guess.
		return time.Time{}, "", errAmbiguous
	}
	return t, assumed, err
}

func parseBare(text string) (time.Time, string, error) {
	if t, err := time.Parse(time.DateOnly, text); err == nil {
		return t, assumedUTC, nil
	}
	// Unix's date, and Java's Date.
	if t, err := time.Parse("Mon Jan _2 15:04:05 UTC 2006", strings.Replace(text, "GMT", "UTC", 1)); err == nil {
		return t, "", nil
	}
	offset, assumed := "+0000", assumedUTC
	if parts := zone.FindStringSubmatch(text); parts != nil {
		text, assumed = parts[1], ""
		if parts[2] != "" {
			offset = (parts[2] + parts[3] + "00")[:5]
		}
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout+" -0700", text+" "+offset); err == nil {
			return t, assumed, nil
		}
	}
	return time.Time{}, "", errUnreadable
}
