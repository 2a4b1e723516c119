package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"unicode/utf8"
)

// The protobuf library varies the spaces in its errors on purpose.
var (
	// protoNoise matches the library's name, and a position that would pass for
	// one in the user's file.
	protoNoise  = regexp.MustCompile(`^proto:\pZ|\pZ?\(line \d+:\d+\)`)
	protoColumn = regexp.MustCompile(`\(line 1:(\d+)\)`)
)

func tidyProtoError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%.300s", bytes.TrimPrefix(protoNoise.ReplaceAll([]byte(err.Error()), nil), []byte(": ")))
}

// inJSONField turns the column in an error of protojson into the path of a field.
func inJSONField(text []byte, err error) error {
	if err == nil {
		return nil
	}
	cause := tidyProtoError(err)
	match := protoColumn.FindStringSubmatch(err.Error())
	if match == nil {
		return cause
	}
	offset := 0
	for column, _ := strconv.Atoi(match[1]); column > 1; column-- {
		_, size := utf8.DecodeRune(text[offset:])
		offset += size
	}
	tokens := json.NewDecoder(bytes.NewReader(text))
	tokens.UseNumber()
	if placed := place(tokens, int64(offset), cause); placed != nil {
		return placed
	}
	return cause
}

// place reads one value. If that holds the offset, it returns cause with the path to it.
func place(tokens *json.Decoder, offset int64, cause error) error {
	next := func() (token json.Token, reached bool) {
		token, err := tokens.Token()
		return token, err != nil || tokens.InputOffset() > offset
	}
	opening, reached := next()
	if reached {
		return cause
	}
	if _, nests := opening.(json.Delim); !nests {
		return nil
	}
	for index := 0; tokens.More(); index++ {
		var key json.Token
		if opening == json.Delim('{') {
			if key, reached = next(); reached {
				return cause
			}
		}
		err := place(tokens, offset, cause)
		switch name, inObject := key.(string); {
		case err == nil:
		case !inObject:
			return inItem(index, err)
		default:
			return inMember(name, err)
		}
	}
	if _, reached = next(); reached {
		return cause
	}
	return nil
}
