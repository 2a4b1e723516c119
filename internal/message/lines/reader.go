package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/beampubsub/beampubsub/connector"
)

// The longest lines that are read. They bound memory; whether a shorter line
// makes a legal message is for the publisher to say.
const (
	maxDataLine = 10_000_000
	maxJSONLine = 32_000_000 // room for base64 and escapes
)

// A LineError is a line that holds no message.
type LineError struct {
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// A Reader reads messages from text as people save it: UTF-8 or UTF-16, with or
// without a byte order mark, with any line ending, blank lines and no last
// newline. It holds one line at a time.
type Reader struct {
	format  Format
	maxLine int
	scanner *bufio.Scanner
	text    *textReader
	line    int

	ending   byte // '\n' or '\r', once the first line has shown which
	searched int  // bytes of the current line known to hold no ending
}

// NewReader returns a Reader of r. It reads nothing until Read is called.
func NewReader(r io.Reader, f Format) *Reader {
	reader := &Reader{format: f, maxLine: maxDataLine, text: &textReader{raw: r}}
	if f == JSONL {
		reader.maxLine = maxJSONLine
	}
	reader.scanner = bufio.NewScanner(reader.text)
	reader.scanner.Buffer(make([]byte, 64<<10), reader.maxLine+64<<10)
	reader.scanner.Split(reader.split)
	return reader
}

// Line is the number of the line that Read last returned, counted from 1.
func (r *Reader) Line() int { return r.line }

// Read returns the next message, io.EOF after the last, or a *LineError.
func (r *Reader) Read() (connector.Message, error) {
	for r.scanner.Scan() {
		r.line++
		// Files joined with cat have a mark at the start of each.
		line := bytes.TrimPrefix(r.scanner.Bytes(), utf8Mark)
		if len(bytes.Trim(line, " \t\r")) == 0 {
			continue
		}
		if r.format == Lines {
			return connector.Message{Data: bytes.Clone(line)}, nil
		}
		m, err := parseJSON(line)
		if err != nil {
			return m, &LineError{r.line, err}
		}
		return m, nil
	}
	if err := r.scanner.Err(); err != nil {
		return connector.Message{}, &LineError{r.line + 1, err}
	}
	return connector.Message{}, io.EOF
}

func (r *Reader) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if r.ending == '\r' {
		return r.splitAt('\r', data, atEOF)
	}
	advance, line, err = r.splitAt('\n', data, atEOF)
	switch {
	case r.ending != 0:
	case advance > 0 && data[advance-1] == '\n':
		r.ending = '\n'
	case (advance > 0 || err != nil) && bytes.IndexByte(data, '\r') >= 0 && bytes.IndexByte(data, '\n') < 0:
		// A carriage return is data, unless there is no line feed to be found.
		r.ending, r.searched = '\r', 0
		return r.splitAt('\r', data, atEOF)
	}
	return advance, line, err
}

func (r *Reader) splitAt(ending byte, data []byte, atEOF bool) (advance int, line []byte, err error) {
	const decoration = len("\ufeff\r")
	switch i := bytes.IndexByte(data[r.searched:], ending); {
	case i >= 0:
		advance, line = r.searched+i+1, data[:r.searched+i]
	case len(data) > r.maxLine+decoration:
		return 0, nil, r.tooLong()
	case atEOF && !errors.Is(r.text.err, io.EOF):
		return 0, nil, r.text.err // Half a line is no message.
	case atEOF && len(data) > 0:
		advance, line = len(data), data
	default:
		r.searched = len(data)
		return 0, nil, nil
	}
	r.searched = 0
	if len(line) > r.maxLine+decoration {
		return 0, nil, r.tooLong()
	}
	return advance, bytes.TrimSuffix(line, []byte("\r")), nil
}

func (r *Reader) tooLong() error {
	return fmt.Errorf("the line is longer than %d bytes, and a message holds at most %d: split it", r.maxLine, maxDataLine)
}
