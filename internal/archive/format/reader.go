package format

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/archive/filename"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// ErrEnd follows a file's last message. It is not io.EOF, which the error of a
// broken connection can match too.
var ErrEnd = errors.New("the file has no more messages")

// decoder reads one kind of file.
type decoder interface {
	// read returns a bare io.EOF at the end, and a *damage in the place of what a
	// sealed file has lost.
	read() (entry, error)
}

// entry is a record that a decoder has read, good or bad.
type entry struct {
	connector.Message
	verified bool
	line     int  // Zero in Avro.
	isLine   bool // It stands alone, whereas an Avro record begins where the last one ends.
}

// Reader reads the messages of one file, holding a block or a line at a time. It
// gives out nothing of a sealed block or line before it has checked all of it.
type Reader struct {
	name    string
	file    *watchedReader
	decoder decoder

	// records counts the records that have been passed, those lost to damage
	// included.
	records int
	// resumedAt is the record that SkipTo went to, or zero.
	resumedAt int

	// These describe the last Read.
	record, line      int
	verified, canGoOn bool
}

// NewReader knows Avro by its first bytes, and reads any other file as text,
// which is JSONL unless it is Lines. name is the file's path.
func NewReader(file io.Reader, name string, text Format) (*Reader, error) {
	r := &Reader{name: name, file: &watchedReader{Reader: file}}
	ahead := bufferBytes
	if text == Lines { // Any bytes pass for lines of data, so look far enough to see the marker after a damaged Avro file's first block.
		ahead *= 4
	}
	buffered := bufio.NewReaderSize(r.file, ahead)
	var err error
	switch head, _ := buffered.Peek(ahead); {
	case r.file.err != nil:
		err = r.file.err
	case sealedHeader(head) != nil:
		r.decoder = newSealedAvro(buffered, sealedHeader(head))
	case bytes.HasPrefix(head, []byte(avroMagic)):
		r.decoder, err = newUnsealedAvro(buffered)
	case len(head) == 0 && filename.IsOurs(name):
		err = errors.New("the file is damaged: it is empty")
	case len(head) == 0:
		logs.Info("skipped an empty file", "file", name)
		r.decoder = newTextDecoder(buffered, head, text)
	case isBrokenAvro(head), filename.IsOurs(name) && strings.HasSuffix(name, Avro.Suffix()):
		err = errNotAvro
	default:
		r.decoder = newTextDecoder(buffered, head, text)
	}
	if err != nil {
		return nil, r.at("at its start", err)
	}
	return r, nil
}

var errNotAvro = errors.New("the Avro file is damaged: it does not begin as one")

// isBrokenAvro reports whether head is from a damaged Avro file, which would
// otherwise pass for lines of data.
func isBrokenAvro(head []byte) bool {
	const schemaKey = "\x16avro.schema" // With its length.
	return bytes.HasPrefix([]byte(avroMagic), head) || bytes.Contains(head, []byte(syncMark)) ||
		bytes.Contains(head[:min(len(head), len(avroHeader))], []byte(schemaKey))
}

// Read returns the next message, or ErrEnd after the last. Any other error names
// the file and the place in it. A time that the file does not have is zero.
func (r *Reader) Read() (connector.Message, error) {
	e, err := r.decoder.read()
	r.record, r.line, r.verified, r.canGoOn = r.records+1, e.line, e.verified, e.isLine || e.verified
	if d, ok := err.(*damage); ok { //nolint:errorlint // Decoders do not wrap it.
		r.records, r.line, r.canGoOn = r.records+d.lost, d.line, !d.toEnd
		if r.resumedAt > 0 && r.NextSound() == r.resumedAt {
			return r.Read() // Nothing that is wanted was lost.
		}
		return connector.Message{}, r.Blame(d)
	}
	if err == io.EOF && r.file.err == nil { //nolint:errorlint // A wrapped EOF is a broken connection.
		return connector.Message{}, ErrEnd
	}
	r.records++
	m := e.Message
	if err == nil {
		m, err = restore(m)
	} else if r.line > 0 && r.records == 1 && strings.HasSuffix(r.name, Avro.Suffix()) {
		err = errNotAvro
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

// Verified reports whether the last message had a checksum.
func (r *Reader) Verified() bool { return r.verified }

// NextSound is the number of the first record after what Read last refused, or
// zero if no more can be read. Records count from 1, and damage to a sealed file
// does not change the numbers of those after it.
func (r *Reader) NextSound() int {
	if !r.canGoOn || r.file.err != nil {
		return 0
	}
	return r.records + 1
}

// SkipTo passes over what comes before a record, or over all if there are fewer.
// It returns the error of damage only if that may have cost that record or a later one.
func (r *Reader) SkipTo(ctx context.Context, record int) error {
	for r.records+1 < record && ctx.Err() == nil {
		switch _, err := r.Read(); {
		case errors.Is(err, ErrEnd):
			return nil
		case err != nil && (r.NextSound() == 0 || r.NextSound() > record):
			return err
		}
	}
	r.resumedAt = record
	return ctx.Err()
}

// Blame returns err as the fault of the record that was read last.
func (r *Reader) Blame(err error) error {
	if r.line > 0 {
		return r.at(fmt.Sprint("line ", r.line), err)
	}
	return r.at(fmt.Sprint("record ", r.record), err)
}

func (r *Reader) at(place string, err error) error {
	if r.file.err != nil {
		return fmt.Errorf("cannot read %s, %s: %w", filename.Quote(r.name), place, r.file.err)
	}
	return errs.Permanent(fmt.Errorf("%s, %s: %w", filename.Quote(r.name), place, err))
}

// Close frees a decompressor. It leaves the file open.
func (r *Reader) Close() {
	if closer, ok := r.decoder.(io.Closer); ok {
		closer.Close()
	}
}

// watchedReader keeps the error of a read, so that an outage is not taken for damage.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF { // A wrapped EOF is a broken connection.
		w.err = err
	}
	return n, err
}
