package deadletter

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"
	"unicode/utf8"
)

// text is a JSON string if it is valid UTF-8, and {"base64": "..."} if not,
// since encoding/json would replace the bytes at fault.
type text string

type binaryText struct {
	Bytes []byte `json:"base64"`
}

func (t text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(binaryText{[]byte(t)})
}

func (t *text) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var b binaryText
	if err := json.Unmarshal(data, &b); err != nil {
		return err
	}
	if b.Bytes == nil {
		return errors.New(`an object in place of a string needs "base64"`)
	}
	*t = text(b.Bytes)
	return nil
}

// instant is RFC 3339 in UTC, or epoch milliseconds for the years that RFC 3339
// cannot write, such as those of Beam's first and last timestamps.
type instant struct{ time.Time }

func (i instant) MarshalJSON() ([]byte, error) {
	if year := i.UTC().Year(); year < 0 || year > 9999 {
		return json.Marshal(i.UnixMilli())
	}
	return i.UTC().MarshalJSON()
}

func (i *instant) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || data[0] == 'n' {
		return i.Time.UnmarshalJSON(data)
	}
	var millis int64
	err := json.Unmarshal(data, &millis)
	i.Time = time.UnixMilli(millis).UTC()
	return err
}

// binaryAttribute is an attribute that a JSON object cannot hold.
type binaryAttribute struct {
	Key   text `json:"key"`
	Value text `json:"value"`
}

func splitAttributes(all map[string]string) (plain map[string]string, binary []binaryAttribute) {
	plain = make(map[string]string, len(all))
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if value := all[key]; utf8.ValidString(key) && utf8.ValidString(value) {
			plain[key] = value
		} else {
			binary = append(binary, binaryAttribute{text(key), text(value)})
		}
	}
	return plain, binary
}

func joinAttributes(plain map[string]string, binary []binaryAttribute) map[string]string {
	if plain == nil && len(binary) > 0 {
		plain = map[string]string{}
	}
	for _, a := range binary {
		plain[string(a.Key)] = string(a.Value)
	}
	return plain
}
