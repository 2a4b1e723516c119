// Package lines reads and writes messages as text, one a line: the data alone
// (lines), Pub/Sub's own JSON for a message (jsonl), or data that is JSON (json).
package lines

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/beampubsub/beampubsub/connector"
)

// Format names a way to hold a message in a line.
type Format string

// The formats.
const (
	Lines Format = "lines"
	JSONL Format = "jsonl"
	// JSON holds the data as plain JSON. The caller encodes and decodes that by a
	// schema.
	JSON Format = "json"
)

// Loss says why m would not be read back from the line that Append makes of it,
// and is empty if it would. It judges every line as if it were a file's first.
// It does not judge what a schema does to the data in format JSON.
func (f Format) Loss(m connector.Message, terminal bool) string {
	switch {
	case f == JSONL:
		return ""
	case len(m.Attributes) > 0:
		return fmt.Sprintf("has attributes, such as %.60q", slices.Min(slices.Collect(maps.Keys(m.Attributes))))
	case m.OrderingKey != "":
		return "has an ordering key"
	case f == JSON:
		return ""
	case bytes.IndexByte(m.Data, '\n') >= 0, bytes.HasSuffix(m.Data, []byte("\r")):
		return "has a line break in its data"
	case isBlank(m.Data):
		return "has no data, or only spaces"
	case hasMark(m.Data):
		return "begins with a byte order mark"
	case notText(m.Data) != nil:
		return "begins as a compressed file or UTF-32 does"
	case terminal && !bytes.Equal(appendEscaped(nil, m.Data), m.Data):
		return "has bytes that are escaped for a terminal"
	}
	return ""
}

// IsStump reports whether a file's last line is surely the beginning of a record
// that Append made. Only jsonl has a beginning by which to tell.
func (f Format) IsStump(line []byte) bool {
	const opening = `{"data":"`
	return f == JSONL && bytes.HasPrefix([]byte(opening), line[:min(len(line), len(opening))]) && !json.Valid(line)
}
