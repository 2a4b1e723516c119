package lines

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

var utf8Mark = []byte("\ufeff")

// textReader turns UTF-16 into UTF-8 and passes all else through, as data need
// not be text. A byte order mark comes out as UTF-8's.
type textReader struct {
	raw     io.Reader
	decoded io.Reader
	err     error // the last that Read returned
}

func (t *textReader) Read(p []byte) (n int, err error) {
	if t.decoded == nil {
		if t.decoded, t.err = sniff(t.raw); t.err != nil {
			return 0, t.err
		}
	}
	n, t.err = t.decoded.Read(p)
	return n, t.err
}

func sniff(raw io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(raw)
	// Two bytes and whatever came with them: someone who types a line must not
	// wait for a buffer to fill.
	head, err := buffered.Peek(2)
	if errors.Is(err, io.EOF) {
		return bytes.NewReader(head), nil
	} else if err != nil {
		return nil, err
	}
	head, _ = buffered.Peek(buffered.Buffered())

	switch begins := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }; {
	case begins("\x1f\x8b\x08"):
		return nil, errors.New("the input is compressed with gzip: pipe it through gunzip")
	case begins("PK\x03\x04"):
		return nil, errors.New("the input is a zip archive or a spreadsheet: save it as text")
	case begins("\xff\xfe\x00\x00"), begins("\x00\x00\xfe\xff"):
		return nil, errors.New("the input is UTF-32: save it as UTF-8")
	}
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if looksLikeUTF16(head, order) {
			return transform.NewReader(buffered, utf16Decoder{order: order}), nil
		}
	}
	return buffered, nil
}

// looksLikeUTF16 tells UTF-16 by its mark or, without one, by the zero bytes
// that go with its ASCII characters and line feeds.
func looksLikeUTF16(head []byte, order binary.ByteOrder) bool {
	if order.Uint16(head) == 0xfeff {
		return true
	}
	var units, ascii, lineFeeds, strayLineFeeds int
	for ; len(head) >= 2; head = head[2:] {
		units++
		switch unit := order.Uint16(head); {
		case unit == '\n':
			lineFeeds++
			ascii++
		case unit < ' ' && unit != '\r' && unit != '\t', unit == '\n'<<8:
			return false
		case unit < utf8.RuneSelf:
			ascii++
		case head[0] == '\n' || head[1] == '\n':
			strayLineFeeds++
		}
	}
	if lineFeeds > 0 {
		return lineFeeds > strayLineFeeds || ascii > units/2
	}
	return strayLineFeeds == 0 && len(head) == 0 && ascii > 1 && ascii > units/2
}

// utf16Decoder fails on damaged text, where x/text's decoder would quietly
// publish U+FFFD in its place.
type utf16Decoder struct {
	transform.NopResetter
	order binary.ByteOrder
}

var errDamagedUTF16 = errors.New("the UTF-16 text has half a character: is the file cut short?")

func (d utf16Decoder) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	for read < len(src) {
		r, size := d.next(src[read:])
		switch {
		case size == 0 && !atEOF:
			return written, read, transform.ErrShortSrc
		case size == 0, size == 4 && r == utf8.RuneError:
			return written, read, errDamagedUTF16
		case len(dst)-written < utf8.RuneLen(r):
			return written, read, transform.ErrShortDst
		}
		written += utf8.EncodeRune(dst[written:], r)
		read += size
	}
	return written, read, nil
}

// next returns the first character and its size, which is 0 if src ends inside it.
func (d utf16Decoder) next(src []byte) (r rune, size int) {
	if len(src) < 2 {
		return 0, 0
	}
	if r = rune(d.order.Uint16(src)); !utf16.IsSurrogate(r) {
		return r, 2
	}
	if len(src) < 4 {
		return 0, 0
	}
	return utf16.DecodeRune(r, rune(d.order.Uint16(src[2:]))), 4
}
