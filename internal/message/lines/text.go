package lines

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding"

	"github.com/beampubsub/beampubsub/internal/message/bom"
)

// textReader decodes its input as a byte order mark says, and without one as
// unmarked says.
type textReader struct {
	raw      io.Reader
	unmarked encoding.Encoding
	decoded  io.Reader
	err      error // the last that Read returned
}

func (t *textReader) Read(p []byte) (n int, err error) {
	if t.decoded == nil {
		if t.decoded, t.err = t.open(); t.err != nil {
			return 0, t.err
		}
	}
	n, t.err = t.decoded.Read(p)
	return n, t.err
}

func (t *textReader) open() (io.Reader, error) {
	buffered := bufio.NewReader(t.raw)
	// Look at only two bytes and whatever came with them: someone who types a
	// line must not wait for a buffer to fill.
	if _, err := buffered.Peek(2); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	head, _ := buffered.Peek(buffered.Buffered())

	if err := notText(head); err != nil {
		return nil, err
	}
	if len(head) == 2 && head[1] == '\n' { // The search for a mark would hold this line back until a third byte came.
		return t.unmarked.NewDecoder().Reader(buffered), nil
	}
	return bom.NewReader(buffered, t.unmarked), nil
}

// notText is the error for an input whose first bytes show that it cannot be read.
func notText(head []byte) error {
	switch {
	case begins(head, "\x1f\x8b\x08"):
		return errors.New("the input is compressed with gzip: pipe it through gunzip")
	case begins(head, "PK\x03\x04"):
		return errors.New("the input is a zip archive or a spreadsheet: save it as text")
	case begins(head, "\xff\xfe\x00\x00"), begins(head, "\x00\x00\xfe\xff"):
		return errors.New("the input is UTF-32: save it as UTF-8")
	}
	return nil
}

// hasMark reports whether head begins with the byte order mark of UTF-8 or UTF-16.
func hasMark(head []byte) bool {
	return begins(head, bom.Mark) || begins(head, "\xff\xfe") || begins(head, "\xfe\xff")
}

func begins(head []byte, magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
