// Package lines reads and writes messages as text, one a line: the data alone
// (lines), Pub/Sub's own JSON for a message (jsonl), or data that is JSON (json).
package lines

import (
	"bytes"
	"encoding/json"
)

// Format names a way to hold a message in a line.
type Format string

// The formats.
const (
	Lines Format = "lines"
	JSONL Format = "jsonl"
	// JSON holds the data as plain JSON. Its user encodes and decodes that by a schema.
	JSON Format = "json"
)

// Loss says why data would not be read back from a line of this format as it
// was written, and is empty if it would.
func (f Format) Loss(data []byte) string {
	switch {
	case f != Lines:
		return ""
	case bytes.IndexByte(data, '\n') >= 0, bytes.HasSuffix(data, []byte("\r")):
		return "has a line break in its data"
	case isBlank(data):
		return "has no data, or only spaces"
	}
	return ""
}

// IsStump reports whether a file's last line is surely the beginning of a record
// that Append made. Only jsonl has a beginning by which to tell.
func (f Format) IsStump(line []byte) bool {
	const opening = `{"data":"`
	return f == JSONL && bytes.HasPrefix([]byte(opening), line[:min(len(line), len(opening))]) && !json.Valid(line)
}
