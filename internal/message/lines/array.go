package lines

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// array reads the elements of a JSON array of records, which is how gcloud prints
// what it has pulled. Like the lines around it, it is held one record at a time.
type array struct {
	from    *Reader
	decoder *json.Decoder
	unread  []byte // What the decoder has not yet had of the current line.
	given   int    // Bytes given to the decoder for the current element.
}

// opensArray reports whether a line begins a JSON array. A record whose opening
// brace was damaged into a bracket does not, or it would spoil all later lines.
func opensArray(line []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(line, jsonSpace), []byte("[")) && !bytes.HasPrefix(line, []byte(`["data":`))
}

// newArray begins an array at the line that opens it.
func newArray(from *Reader, line []byte) *array {
	a := &array{from: from, unread: line}
	a.decoder = json.NewDecoder(a)
	_, _ = a.decoder.Token() // This reads the bracket, which the caller has seen.
	return a
}

// Read gives the decoder one line at a time, so that it takes none beyond the array.
func (a *array) Read(p []byte) (int, error) {
	if a.given > maxJSONLine {
		return 0, fmt.Errorf("an element of the array is longer than %d bytes, and a message holds at most %d: split it", maxJSONLine, maxDataLine)
	}
	if len(a.unread) == 0 {
		line, err := a.from.nextLine()
		if err != nil {
			return 0, err
		}
		a.unread = append([]byte{'\n'}, line...)
	}
	n := copy(p, a.unread)
	a.unread, a.given = a.unread[n:], a.given+n
	return n, nil
}

// next returns the next element, or nil after the last.
func (a *array) next() (element json.RawMessage, err error) {
	if a.given = 0; a.decoder.More() {
		err = a.decoder.Decode(&element)
	} else if _, err = a.decoder.Token(); err == nil {
		rest, _ := io.ReadAll(a.decoder.Buffered()) // Reading from memory cannot fail.
		if !isBlank(rest) || !isBlank(a.unread) {
			err = errors.New("text follows the JSON array")
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("the JSON array does not end: is the file cut short?")
	}
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("bad JSON in an array: %w", err)
	}
	return element, err
}

func isBlank(text []byte) bool { return len(bytes.Trim(text, jsonSpace)) == 0 }

const jsonSpace = " \t\r\n"
