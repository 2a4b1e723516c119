// Package lines reads and writes messages as text, one a line: the data alone
// (lines), Pub/Sub's own JSON for a message (jsonl), or data that is JSON (json).
package lines

// Format names a way to hold a message in a line.
type Format string

// The formats.
const (
	Lines Format = "lines"
	JSONL Format = "jsonl"
	// JSON holds the data as plain JSON. Its user encodes and decodes that by a schema.
	JSON Format = "json"
)
