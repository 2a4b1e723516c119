// Package format turns messages into the bytes of an archive's files, and back.
//
// What it writes is a contract, described in docs/archive.md: every version must
// stay readable.
package format

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/message/lines"
)

// Format is a way to keep messages in a file.
type Format string

// The formats.
const (
	Avro  Format = "avro"  // As a Cloud Storage subscription writes it.
	JSONL Format = "jsonl" // As tail writes it.
	Lines Format = "lines" // The data alone.
)

const bufferBytes = 64 << 10

// Suffix returns the end of the name of a finished file.
func (f Format) Suffix() string {
	if f == Lines {
		return ".txt"
	}
	return "." + string(f)
}

// Encoder writes one file. It holds back at most a block, until Flush.
type Encoder interface {
	// Append returns the number of bytes that m takes in the file.
	Append(m *connector.Message) (int, error)
	Flush() error
}

// NewEncoder begins a file in w.
func (f Format) NewEncoder(w io.Writer) (Encoder, error) {
	if f == Avro {
		return newAvroEncoder(w)
	}
	return &textEncoder{Writer: bufio.NewWriterSize(w, bufferBytes), format: f}, nil
}

// ErrUnfit marks a message that the format cannot hold. Nothing of it was
// written, and the file can go on.
var ErrUnfit = errors.New("cannot be archived")

func unfit(m *connector.Message, why string) error {
	what := "an element"
	if m.ID != "" {
		what = fmt.Sprintf("message %.100q", m.ID)
	}
	return errs.Permanent(fmt.Errorf("%s %w: %s", what, ErrUnfit, why))
}

// timeOf gives a time to a message that was never published, too.
func timeOf(m *connector.Message) time.Time {
	switch {
	case !m.PublishTime.IsZero():
		return m.PublishTime
	case !m.EventTime.IsZero():
		return m.EventTime
	}
	return time.Now()
}

// maxJSONLine is the longest line that package lines reads back.
const maxJSONLine = 32_000_000

type textEncoder struct {
	*bufio.Writer
	format Format
}

func (e *textEncoder) Append(m *connector.Message) (int, error) {
	if e.format == Lines {
		if bytes.IndexByte(m.Data, '\n') >= 0 {
			return 0, unfit(m, "it has a line break, and would read as two lines: escape it, or write messages as Avro or jsonl")
		}
		return e.Write(lines.Lines.Append(e.AvailableBuffer(), *m, false))
	}
	stored := *storable(m)
	if stored.PublishTime = timeOf(&stored); stored.EventTime.IsZero() {
		stored.EventTime = stored.PublishTime
	}
	line := lines.JSONL.Append(e.AvailableBuffer(), stored, false)
	if len(line) > maxJSONLine {
		return 0, unfit(m, fmt.Sprintf("its line of %d bytes is over the limit of %d: write Avro", len(line), maxJSONLine))
	}
	return e.Write(line)
}
