package lines

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/beampubsub/beampubsub/connector"
)

// record is Pub/Sub's JSON for a message, with what the source knows besides.
type record struct {
	Data            []byte            `json:"data"`
	Attributes      map[string]string `json:"attributes,omitempty"`
	OrderingKey     string            `json:"orderingKey,omitempty"`
	MessageID       string            `json:"messageId"`
	PublishTime     string            `json:"publishTime"`
	EventTime       string            `json:"eventTime"`
	DeliveryAttempt int               `json:"deliveryAttempt"`
}

// Append appends m to dst as a line. For a terminal it escapes the characters
// that would move the cursor, change the screen or reorder the text.
func (f Format) Append(dst []byte, m connector.Message, terminal bool) []byte {
	switch {
	case f == JSONL:
		return appendJSON(dst, m)
	case f == JSON:
		return append(appendSafeJSON(dst, m.Data), '\n')
	case terminal:
		return append(appendEscaped(dst, m.Data), '\n')
	}
	return append(append(dst, m.Data...), '\n')
}

func appendJSON(dst []byte, m connector.Message) []byte {
	if m.Data == nil {
		m.Data = []byte{}
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(record{ // Strings, bytes and integers always encode.
		Data:            m.Data,
		Attributes:      m.Attributes,
		OrderingKey:     m.OrderingKey,
		MessageID:       m.ID,
		PublishTime:     m.PublishTime.UTC().Format(time.RFC3339Nano),
		EventTime:       m.EventTime.UTC().Format(time.RFC3339Nano),
		DeliveryAttempt: m.DeliveryAttempt,
	})
	return appendSafeJSON(dst, line.Bytes())
}

// appendSafeJSON escapes the controls above ASCII's, which JSON leaves as they
// are. That changes no value, so it is done for files too: they end up on terminals.
func appendSafeJSON(dst, rest []byte) []byte {
	for {
		i := bytes.IndexFunc(rest, func(r rune) bool { return r > '~' && isControl(r) })
		if i < 0 {
			return append(dst, rest...)
		}
		r, size := utf8.DecodeRune(rest[i:])
		dst = fmt.Appendf(append(dst, rest[:i]...), `\u%04x`, r)
		rest = rest[i+size:]
	}
}

// Escape returns text with its control characters, and the bytes that are not
// UTF-8, written as Go escapes.
func Escape(text string) string { return string(appendEscaped(nil, []byte(text))) }

func appendEscaped(dst, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if isControl(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(string(text[:size]))
			dst = append(dst, quoted[1:len(quoted)-1]...)
		} else {
			dst = append(dst, text[:size]...)
		}
		text = text[size:]
	}
	return dst
}

func isControl(r rune) bool {
	return unicode.IsControl(r) || r >= utf8.RuneSelf && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}
