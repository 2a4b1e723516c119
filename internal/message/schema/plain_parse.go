package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// parsePlain reads one JSON value, with numbers as [json.Number]. It refuses a
// name that comes twice in an object, where encoding/json keeps only the last.
func parsePlain(plain []byte) (any, error) {
	decoder := json.NewDecoder(bytes.NewReader(plain))
	decoder.UseNumber()
	var parsed any
	if err := decoder.Decode(&parsed); err != nil {
		return nil, fmt.Errorf("it is not one whole JSON value (%w): write each value on one line, as `jq -c` does", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the JSON value: write one value a line, with no comma after it")
	}
	// Reading by tokens is slow, so it is done only to name what was lost.
	if membersParsed(parsed) < membersWritten(plain) {
		decoder = json.NewDecoder(bytes.NewReader(plain))
		decoder.UseNumber()
		return parsed, findRepeatedName(decoder)
	}
	return parsed, nil
}

func membersParsed(parsed any) (n int) {
	switch parsed := parsed.(type) {
	case map[string]any:
		for _, value := range parsed {
			n += 1 + membersParsed(value)
		}
	case []any:
		for _, item := range parsed {
			n += membersParsed(item)
		}
	}
	return n
}

// membersWritten counts the colons outside the strings of valid JSON.
func membersWritten(plain []byte) (n int) {
	inString := false
	for i := 0; i < len(plain); i++ {
		switch c := plain[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case c == ':' && !inString:
			n++
		}
	}
	return n
}

// findRepeatedName reads the next value, which is known to be valid JSON.
func findRepeatedName(decoder *json.Decoder) error {
	opening, err := decoder.Token()
	if _, nests := opening.(json.Delim); !nests {
		return err
	}
	seen := map[string]bool{}
	for i := 0; decoder.More(); i++ {
		if opening == json.Delim('[') {
			if err := findRepeatedName(decoder); err != nil {
				return inItem(i, err)
			}
			continue
		}
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string)
		quoted := fmt.Sprintf("%.60q", name)
		if seen[name] {
			return inField(quoted, errors.New("it comes twice: keep one"))
		}
		seen[name] = true
		if err := findRepeatedName(decoder); err != nil {
			return inField(quoted[1:len(quoted)-1], err)
		}
	}
	_, err = decoder.Token()
	return err
}
