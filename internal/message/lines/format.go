// Package lines reads and writes messages as text, one a line: the data alone
// (lines), Pub/Sub's own JSON for a message (jsonl), or data that is JSON (json).
package lines

import "errors"

// Format names a way to hold a message in a line. It can be a flag's value.
type Format string

// The formats.
const (
	Lines Format = "lines"
	JSONL Format = "jsonl"
	// JSON holds the data as plain JSON. Its user encodes and decodes that by a schema.
	JSON Format = "json"
)

// Set selects the format with the given name.
func (f *Format) Set(name string) error {
	if Format(name) != Lines && Format(name) != JSONL && Format(name) != JSON {
		return errors.New("want json, lines or jsonl")
	}
	*f = Format(name)
	return nil
}

func (f *Format) String() string { return string(*f) }

// Type is the flag's placeholder in help.
func (*Format) Type() string { return "lines|jsonl|json" }
