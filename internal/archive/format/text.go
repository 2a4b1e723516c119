package format

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/lines"
)

// A line's seal is white space before its closing brace, a space or a tab for
// each bit. So no JSON reader sees it, and a line that is cut short is not JSON.
const (
	bitBlanks     = " \t"
	lineSealBytes = sealBits + len("}")
)

func appendLineSeal(dst []byte, s seal) []byte {
	for bit := range sealBits {
		dst = append(dst, bitBlanks[s>>bit&1])
	}
	return append(dst, '}')
}

// openLine returns a line's seal, and whether every byte is as it was written.
// sealed is true even for a line whose seal is damaged.
func openLine(line []byte) (s seal, sealed, sound bool) {
	if len(line) < lineSealBytes {
		return 0, false, false
	}
	part, tail := line[:len(line)-lineSealBytes], line[len(line)-lineSealBytes:]
	spaces, tabs, closed := bytes.Count(tail, []byte(" ")), bytes.Count(tail, []byte("\t")), tail[sealBits] == '}'
	if tabs == 0 || spaces+tabs < sealBits*3/4 || !closed && !bytes.HasPrefix(line, []byte(`{"data":"`)) {
		return 0, false, false
	}
	for bit, blank := range tail[:sealBits] {
		s |= seal(blank&1) << bit // A tab is odd, and a space is even.
	}
	return s, true, closed && spaces+tabs == sealBits && s.fits(part)
}

// maxJSONLine is the longest line that package lines reads back.
const maxJSONLine = 32_000_000

// jsonlEncoder holds each line back until the next shows it not to be the last.
type jsonlEncoder struct {
	file   *bufio.Writer
	before int
	// held lacks its seal and closing brace. spare is the buffer of the next line.
	held, spare []byte
}

func (e *jsonlEncoder) Append(m *connector.Message) (int, error) {
	stored := *storable(m)
	if stored.PublishTime = timeOf(&stored); stored.EventTime.IsZero() {
		stored.EventTime = stored.PublishTime
	}
	line := lines.JSONL.Append(e.spare[:0], stored, false)
	size := len(line) + sealBits
	if size > maxJSONLine {
		return 0, unfit(m, fmt.Sprintf("its line of %d bytes is over the limit of %d: write Avro", size, maxJSONLine))
	}
	err := e.write(false)
	e.held, e.spare = bytes.TrimSuffix(line, []byte("}\n")), e.held
	return size, err
}

func (e *jsonlEncoder) Finish() error { return cmp.Or(e.write(true), e.file.Flush()) }

func (e *jsonlEncoder) write(last bool) error {
	if e.held == nil {
		return nil
	}
	e.held = append(appendLineSeal(e.held, sealOf(e.held, e.before, last)), '\n')
	e.before++
	_, err := e.file.Write(e.held)
	return err
}

// linesEncoder writes the data alone, which leaves no room for a seal.
type linesEncoder struct{ *bufio.Writer }

func (e linesEncoder) Append(m *connector.Message) (int, error) {
	if bytes.IndexByte(m.Data, '\n') >= 0 {
		return 0, unfit(m, "it has a line break, and would read as two lines: escape it, or write messages as Avro or jsonl")
	}
	return e.Write(lines.Lines.Append(e.AvailableBuffer(), *m, false))
}

func (e linesEncoder) Finish() error { return e.Flush() }

// textDecoder reads lines. From the first that has a seal, all must have one.
type textDecoder struct {
	sequence
	lines *lines.Reader
	// held is the sound line after damage, which is reported first.
	held    *entry
	heldErr error
}

// newTextDecoder returns the decoder of a text file. head is the file's first
// bytes.
func newTextDecoder(file io.Reader, head []byte, f Format) *textDecoder {
	if f != Lines {
		return &textDecoder{lines: lines.NewReader(file, lines.JSONL)}
	}
	// Any bytes pass for lines of data, so look ahead for seals. Otherwise a
	// first line that has lost its seal would be read as data.
	d := &textDecoder{lines: lines.NewReader(file, lines.Lines)}
	d.sealed = 0 < len(head) && len(head) < bufferBytes && !bytes.Contains(head, []byte("\n")) && lines.JSONL.IsStump(head)
	for line := range bytes.SplitSeq(head, []byte("\n")) {
		_, sealed, _ := openLine(line)
		d.sealed = d.sealed || sealed
	}
	return d
}

func (d *textDecoder) read() (entry, error) {
	if held := d.held; held != nil {
		d.held = nil
		return *held, d.heldErr
	}
	for {
		m, err := d.lines.ReadWithOrigin()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a broken connection.
			return entry{}, cmp.Or(d.endOfText(), io.EOF)
		}
		d.line = d.lines.Line()
		if bad, ok := errors.AsType[*lines.LineError](err); ok {
			d.line, err = bad.Line, bad.Err
		}
		record := d.lines.Record()
		switch s, sealed, sound := openLine(record); {
		case !sealed && !d.sealed:
			return entry{Message: m, line: d.line, isLine: record != nil}, err
		case record == nil: // No further line can be found.
			d.spoil(err)
			return entry{}, d.end()
		case !sealed:
			d.spoil(errors.New("the line has lost its checksum"))
		case !sound:
			d.sealed = true
			d.spoil(errChanged)
		case d.admit(s, 1):
			e := entry{Message: m, line: d.line, isLine: true, verified: true}
			if damage := d.take(); damage != nil {
				d.held, d.heldErr = new(e), err
				return entry{}, damage
			}
			return e, err
		}
	}
}

func (d *textDecoder) endOfText() error {
	if d.sealed && d.damage == nil && !d.open && !d.lines.EndsWithRecord() {
		d.damage = &damage{cause: errors.New("its last record is not followed by just a line break"), line: d.line}
	}
	d.line++
	return d.end()
}
