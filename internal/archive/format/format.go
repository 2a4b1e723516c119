// Package format turns messages into the bytes of an archive's files, and back.
//
// What it writes is a contract, described in docs/archive.md: every version must
// stay readable.
package format

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// Format is a way to keep messages in a file.
type Format string

// The formats.
const (
	Avro  Format = "avro"  // As a Cloud Storage subscription writes it.
	JSONL Format = "jsonl" // As tail writes it, with a seal in each line.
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

// Encoder writes one file. It holds back at most a block or a line, until Finish.
type Encoder interface {
	// Append returns the number of bytes that m takes in the file.
	Append(m *connector.Message) (int, error)
	// Finish writes the rest, and marks the end of the file.
	Finish() error
}

// NewEncoder begins a file in w.
func (f Format) NewEncoder(w io.Writer) (Encoder, error) {
	switch f {
	case Avro:
		return newAvroEncoder(w)
	case JSONL:
		return &jsonlEncoder{file: bufio.NewWriterSize(w, bufferBytes)}, nil
	}
	return linesEncoder{bufio.NewWriterSize(w, bufferBytes)}, nil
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

// timeOf returns the publish time to store for m. A message that was never
// published gets its event time, or the clock's.
func timeOf(m *connector.Message) time.Time {
	switch {
	case !m.PublishTime.IsZero():
		return m.PublishTime
	case !m.EventTime.IsZero():
		return m.EventTime
	}
	return time.Now()
}
