package lines

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/eventtime"
)

const asItIs = "to publish each line as it is, use --format lines"

// parseJSON reads one record. It walks the tokens because json.Unmarshal would
// let a repeated or misspelt field lose data without a word.
func parseJSON(line []byte, withOrigin bool) (m connector.Message, err error) {
	if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
		return m, errors.New("the line is not UTF-8: save the file as UTF-8, or give publish its --encoding, such as utf-16le or windows-1252")
	}
	if !bytes.HasPrefix(bytes.TrimLeft(line, jsonSpace), []byte("{")) {
		return m, errors.New(`want a JSON object such as {"text":"hello"}; ` + asItIs)
	}

	p := parser{json.NewDecoder(bytes.NewReader(line)), line, withOrigin}
	var wrapped, bare, delivery bool
	err = p.object("the record", func(field string) error {
		switch field {
		case "message": // A pull or a push wraps a message in the facts of its delivery.
			wrapped = true
			return p.object(`"message"`, func(field string) error { return p.field(field, &m) })
		case "ackId", "ack_id", "ackStatus", "subscription":
			delivery = true
			return p.skip()
		case "deliveryAttempt", "delivery_attempt":
			return p.skip()
		}
		bare = true
		return p.field(field, &m)
	})

	var syntax *json.SyntaxError
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return m, errors.New("the JSON object does not end on this line: it is cut short, or indented (jq -c . undoes that)")
	case errors.As(err, &syntax):
		return m, fmt.Errorf("bad JSON: %w", err)
	case err != nil:
		return m, err
	case (wrapped || delivery) && bare:
		return m, errors.New(`a record of a delivery must have the message's fields inside "message"; ` + asItIs)
	case !isBlank(line[p.InputOffset():]):
		return m, errors.New("text follows the JSON object: want one object a line, with no comma after it")
	}
	return m, nil
}

func decodePayload(field, payload string) ([]byte, error) {
	if field == "text" {
		return []byte(payload), nil
	}
	// Protobuf's JSON allows either alphabet, with or without padding.
	encoding := base64.StdEncoding
	if strings.ContainsAny(payload, "-_") {
		encoding = base64.URLEncoding
	}
	if !strings.Contains(payload, "=") {
		encoding = encoding.WithPadding(base64.NoPadding)
	}
	data, err := encoding.Strict().DecodeString(payload)
	if err != nil {
		return nil, errors.New(`"data" is not base64: put plain text in "text"`)
	}
	return data, nil
}

type parser struct {
	*json.Decoder
	line       []byte
	withOrigin bool // The ID and the times are wanted.
}

// field reads the value of one of a message's fields into m.
func (p parser) field(name string, m *connector.Message) (err error) {
	switch name {
	case "data", "text":
		payload, err := p.text(name)
		if err != nil || payload == "" {
			return err
		}
		if m.Data != nil {
			return errors.New(`give "data" or "text", not both`)
		}
		m.Data, err = decodePayload(name, payload)
		return err
	case "attributes":
		m.Attributes, err = p.attributes()
	case "orderingKey", "ordering_key":
		m.OrderingKey, err = p.text(name)
	case "messageId", "message_id", "publishTime", "publish_time", "eventTime":
		if p.withOrigin {
			return p.origin(name, m)
		}
		err = p.skip() // The service sets these.
	default:
		err = fmt.Errorf("unknown field %.60q: want data or text, attributes and orderingKey; %s", name, asItIs)
	}
	return err
}

func (p parser) skip() error { return p.Decode(new(json.RawMessage)) }

// object calls member with each key of the next value; member reads the key's value.
func (p parser) object(what string, member func(key string) error) error {
	switch open, err := p.Token(); {
	case err != nil || open == nil:
		return err
	case open != json.Delim('{'):
		return fmt.Errorf("%s must be a JSON object; %s", what, asItIs)
	}
	seen := map[string]bool{}
	for p.More() {
		key, err := p.text("a key")
		if err != nil {
			return err
		}
		if seen[key] {
			return fmt.Errorf("%.60q comes twice in %s", key, what)
		}
		seen[key] = true
		if err := member(key); err != nil {
			return err
		}
	}
	_, err := p.Token()
	return err
}

func (p parser) attributes() (attributes map[string]string, err error) {
	err = p.object(`"attributes"`, func(key string) (err error) {
		if attributes == nil {
			attributes = map[string]string{}
		}
		attributes[key], err = p.text(key)
		return err
	})
	return attributes, err
}

// text reads a string, or null for an empty one.
func (p parser) text(name string) (string, error) {
	start := p.InputOffset()
	token, err := p.Token()
	if err != nil || token == nil {
		return "", err
	}
	text, ok := token.(string)
	if !ok {
		return "", fmt.Errorf("%.60q must be a string: put its value in quotes", name)
	}
	// The decoder puts U+FFFD in the place of half a surrogate pair.
	if replaced := strings.Count(text, "\ufffd"); replaced > 0 {
		raw := bytes.ToLower(p.line[start:p.InputOffset()])
		if replaced > bytes.Count(raw, []byte("\ufffd"))+bytes.Count(raw, []byte(`\ufffd`)) {
			return "", fmt.Errorf(`%.60q has a \u escape that is half a character`, name)
		}
	}
	return text, nil
}

// origin reads one of the fields that the service or the source set.
func (p parser) origin(name string, m *connector.Message) error {
	text, err := p.text(name)
	switch {
	case err != nil || text == "":
		return err
	case name == "messageId", name == "message_id":
		m.ID = text
	case name == "eventTime":
		m.EventTime, err = parseTime(text)
	default:
		m.PublishTime, err = parseTime(text)
	}
	if err != nil {
		return fmt.Errorf("%q is %.60q: want a time with its zone, such as 2026-01-02T15:04:05Z", name, text)
	}
	return nil
}

// parseTime also takes the forms that a database's export has, but guesses no
// unit or zone.
func parseTime(text string) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return t, nil
	}
	t, assumed, err := eventtime.Parse(text)
	if assumed != "" {
		err = errors.New(assumed)
	}
	return t, err
}
