package format

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/message/lines"
)

const avroMagic = "Obj\x01"

// ErrEnd follows a file's last message. It is not io.EOF, which the error of a
// broken connection can match too.
var ErrEnd = errors.New("the file has no more messages")

// Reader reads the messages of one file, holding a block or a line at a time.
type Reader struct {
	name    string
	file    *watchedReader
	avro    *avroDecoder
	text    *lines.Reader
	records int
}

// NewReader knows Avro by its first bytes, and reads any other file as text,
// which is JSONL unless it is Lines. name is the file's, for errors.
func NewReader(file io.Reader, name string, text Format) (*Reader, error) {
	r := &Reader{name: name, file: &watchedReader{Reader: file}}
	buffered := bufio.NewReaderSize(r.file, bufferBytes)
	var err error
	switch head, _ := buffered.Peek(len(avroMagic)); {
	case r.file.err != nil:
		err = r.file.err
	case string(head) == avroMagic:
		r.avro, err = newAvroDecoder(buffered)
	case len(head) == 0 && strings.HasSuffix(name, Avro.Suffix()):
		err = errors.New("the Avro file is damaged: it is empty")
	case text == Lines:
		r.text = lines.NewReader(buffered, lines.Lines)
	default:
		r.text = lines.NewReader(buffered, lines.JSONL)
	}
	if err != nil {
		return nil, r.at("at its start", err)
	}
	return r, nil
}

// Read returns the next message, or ErrEnd after the last. Any other error names
// the file and the place in it. A time that the file does not have is zero.
func (r *Reader) Read() (m connector.Message, err error) {
	if r.avro != nil {
		m, err = r.avro.read()
	} else {
		m, err = r.text.ReadWithOrigin()
	}
	if err == io.EOF && r.file.err == nil { //nolint:errorlint // Only a bare one is the end of the file.
		return m, ErrEnd
	}
	r.records++
	if bad, ok := errors.AsType[*lines.LineError](err); ok {
		return m, r.at(fmt.Sprint("line ", bad.Line), r.explainText(bad.Err))
	}
	if err == nil {
		m, err = restore(m)
	}
	if err != nil {
		return m, r.Blame(err)
	}
	if m.EventTime.IsZero() {
		m.EventTime = m.PublishTime
	}
	if len(m.Attributes) == 0 {
		m.Attributes = nil
	}
	return m, nil
}

func (r *Reader) explainText(err error) error {
	if r.records == 1 && strings.HasSuffix(r.name, Avro.Suffix()) {
		return errors.New("the Avro file is damaged: it does not begin as one")
	}
	return err
}

// CanGoOn reports whether the records after one that Read refused can be read.
// Lines stand alone, but an Avro record begins where the last one ends.
func (r *Reader) CanGoOn() bool { return r.text != nil && r.file.err == nil }

// Skip passes over n records, bad lines among them, or over all if there are fewer.
func (r *Reader) Skip(ctx context.Context, n int) error {
	for r.records < n && ctx.Err() == nil {
		switch _, err := r.Read(); {
		case errors.Is(err, ErrEnd):
			return nil
		case err != nil && !r.CanGoOn():
			return err
		}
	}
	return ctx.Err()
}

// Blame returns err as the fault of the record that was read last.
func (r *Reader) Blame(err error) error {
	if r.text != nil {
		return r.at(fmt.Sprint("line ", r.text.Line()), err)
	}
	return r.at(fmt.Sprint("record ", r.records), err)
}

func (r *Reader) at(place string, err error) error {
	if r.file.err != nil {
		return fmt.Errorf("cannot read %s, %s: %w", r.name, place, r.file.err)
	}
	return errs.Permanent(fmt.Errorf("%s, %s: %w", r.name, place, err))
}

// Close frees a decompressor. It leaves the file open.
func (r *Reader) Close() {
	if r.avro != nil {
		r.avro.Close()
	}
}

// watchedReader keeps the error of a read, so that an outage is not taken for damage.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF { // Only a bare one is the end of the file.
		w.err = err
	}
	return n, err
}
