// Package bom reads text that may begin with a byte order mark, as Windows tools save it.
package bom

import (
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Mark is the byte order mark in UTF-8.
const Mark = "\uFEFF"

// Trim returns UTF-8 text without its mark. It copies nothing, so it suits each message.
func Trim[T string | []byte](text T) T {
	if len(text) >= len(Mark) && string(text[:len(Mark)]) == Mark {
		return text[len(Mark):]
	}
	return text
}

// NewReader decodes r as its mark says, UTF-8 or UTF-16, and without one as unmarked says.
func NewReader(r io.Reader, unmarked encoding.Encoding) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(unmarked.NewDecoder()))
}

// ReadFile returns up to limit bytes of a file's text. Without a mark they are as they were saved.
func ReadFile(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(NewReader(file, encoding.Nop), limit))
}
