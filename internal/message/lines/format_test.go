package lines

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode/utf8"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/beampubsub/beampubsub/connector"
)

func readAll(r io.Reader, f Format) (messages []connector.Message, err error) {
	for reader := NewReader(r, f); ; {
		m, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return messages, nil
		} else if err != nil {
			return messages, err
		}
		messages = append(messages, m)
	}
}

func payloads(messages []connector.Message) (data []string) {
	for _, m := range messages {
		data = append(data, string(m.Data))
	}
	return data
}

func inUTF16(text string, order unicode.Endianness, mark unicode.BOMPolicy) string {
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	if err != nil {
		panic(err)
	}
	return encoded
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	want := []string{"café 😀", " 上海 ", "last"}
	samples := map[Format]string{
		Lines: "café 😀\n 上海 \nlast\n",
		JSONL: `{"text":"café 😀"}` + "\n" + `{"text":" 上海 "}` + "\n" + `{"data":"bGFzdA=="}` + "\n",
	}
	for f, plain := range samples {
		crlf := strings.ReplaceAll(plain, "\n", "\r\n")
		for name, saved := range map[string]string{
			"plain":             plain,
			"mark":              "\ufeff" + plain,
			"joined with marks": "\ufeff" + strings.ReplaceAll(plain, "\n", "\n\ufeff"),
			"CRLF":              crlf,
			"CR":                strings.ReplaceAll(plain, "\n", "\r"),
			"blank lines":       "\n" + strings.ReplaceAll(plain, "\n", "\n\n \t\r\n"),
			"no last newline":   strings.TrimSuffix(plain, "\n"),
			"UTF-16LE":          inUTF16(crlf, unicode.LittleEndian, unicode.UseBOM),
			"UTF-16BE":          inUTF16(plain, unicode.BigEndian, unicode.UseBOM),
		} {
			got, err := readAll(iotest.OneByteReader(strings.NewReader(saved)), f)
			if diff := cmp.Diff(want, payloads(got)); err != nil || diff != "" {
				t.Errorf("%s, %s: error %v\n%s", f, name, err, diff)
			}
		}
	}
}

func TestLinesKeepBytesThatAreNotText(t *testing.T) {
	if got, err := readAll(strings.NewReader("a\x00b\x00c\x00"), Lines); err != nil || !cmp.Equal(payloads(got), []string{"a\x00b\x00c\x00"}) {
		t.Errorf("what looks like UTF-16 was read as %q, %v", payloads(got), err)
	}
	for _, line := range []string{"caf\xe9", "a\x00b\x00c", "\x00\x01\x02", "half\rway", "x"} {
		got, err := readAll(strings.NewReader(line+"\n"), Lines)
		if err != nil || !cmp.Equal(payloads(got), []string{line}) {
			t.Errorf("%q was read as %q, %v", line, payloads(got), err)
		}
	}
}

func TestBadRecordNamesItsLineAndTheFix(t *testing.T) {
	for record, want := range map[string]string{
		`hello`:               "--format lines",
		`[7]`:                 "want a JSON object",
		`[{"text":"a"`:        "does not end",
		`[] x`:                "text follows",
		`[,`:                  "bad JSON",
		`{"message":"hello"}`: "--format lines",
		`{"message":{"text":"a"},"orderingKey":"k"}`: `inside "message"`,
		"{\x00}\x00":                        "--encoding",
		`{"order":7}`:                       `unknown field "order"`,
		`{"data":"hello"}`:                  `put plain text in "text"`,
		`{"data":"YQ==","text":"a"}`:        "not both",
		`{"text":"a","text":"b"}`:           "twice",
		`{"attributes":{"k":"a","k":"b"}}`:  "twice",
		`{"attributes":{"n":1}}`:            `"n" must be a string`,
		`{"attributes":["a"]}`:              "must be a JSON object",
		`{"text":{"a":1}}`:                  `"text" must be a string`,
		`{"text":"a"},`:                     "text follows",
		`{"text":"a"}{"text":"b"}`:          "text follows",
		`{"text":"a"`:                       "does not end",
		`{`:                                 "does not end",
		`{"text":'a'}`:                      "bad JSON",
		`{"text":"\ud83d"}`:                 "half a character",
		"{\"text\":\"caf\xe9\"}":            "not UTF-8",
		`{"\u001b[2J":"the key is quoted"}`: `"\x1b[2J"`,
	} {
		got, err := readAll(strings.NewReader("{\"text\":\"good\"}\n\n"+record+"\n"), JSONL)
		if len(got) != 1 || err == nil || !strings.HasPrefix(err.Error(), "line 3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %d messages and error %v; want 1, and line 3 with %q", record, len(got), err, want)
		}
	}
}

func TestAFailedReadYieldsNoPartialMessage(t *testing.T) {
	got, err := readAll(io.MultiReader(strings.NewReader("one\ntw"), iotest.ErrReader(errors.New("disk failed"))), Lines)
	if bad, ok := errors.AsType[*LineError](err); !cmp.Equal(payloads(got), []string{"one"}) || !ok || bad.Line != 2 {
		t.Errorf("got %q and %v; want one message and an error in line 2", payloads(got), err)
	}
}

func TestAShortFirstLineIsNotHeldBack(t *testing.T) {
	input, typist := io.Pipe()
	defer time.AfterFunc(time.Minute, func() { input.Close() }).Stop()
	go func() { _, _ = typist.Write([]byte("a\n")) }()
	if m, err := NewReader(input, Lines).Read(); string(m.Data) != "a" {
		t.Errorf("got %q, %v", m.Data, err)
	}
}

func TestWhatGcloudPullsIsRead(t *testing.T) {
	const printed = `[
  {
    "ackId": "RVNEUAYW",
    "ackStatus": "SUCCESS",
    "deliveryAttempt": 2,
    "message": {
      "attributes": {
        "k": "]"
      },
      "data": "-_8=",
      "messageId": "7",
      "orderingKey": "key",
      "publishTime": "2024-05-01T12:00:00.123Z"
    }
  },

  {
    "message": {"data": "Yg=="}
  }
]
`
	compact := strings.Join(strings.Fields(printed), "")
	want := []connector.Message{{Data: []byte{0xfb, 0xff}, Attributes: map[string]string{"k": "]"}, OrderingKey: "key"}, {Data: []byte("b")}}
	for name, c := range map[string]struct {
		file  string
		lines []int
	}{
		"as printed":    {printed, []int{2, 17}},
		"CRLF":          {strings.ReplaceAll(printed, "\n", "\r\n"), []int{2, 17}},
		"on one line":   {compact, []int{1, 1}},
		"one to a line": {strings.Replace(compact[1:len(compact)-1], "},{", "}\n{", 1), []int{1, 2}},
		"several pulls": {"[]\n" + strings.Replace(compact, "},{", "}]\n[{", 1), []int{2, 3}},
		"snake case":    {`{"data":"-_8","attributes":{"k":"]"},"ordering_key":"key","delivery_attempt":1}` + "\n" + `{"ack_id":"a","message":{"text":"b"}}`, []int{1, 2}},
	} {
		reader := NewReader(strings.NewReader(c.file), JSONL)
		for i := range want {
			if m, err := reader.Read(); err != nil || !cmp.Equal(m, want[i]) || reader.Line() != c.lines[i] {
				t.Errorf("%s: got %+v on line %d, %v", name, m, reader.Line(), err)
			}
		}
		if _, err := reader.Read(); !errors.Is(err, io.EOF) {
			t.Errorf("%s: at the end got %v", name, err)
		}
	}
}

func TestAnEndlessElementIsRefused(t *testing.T) {
	_, err := readAll(strings.NewReader("[{\n"+strings.Repeat(`"k":"`+strings.Repeat("x", 1<<20)+"\",\n", 40)), JSONL)
	if err == nil || !strings.Contains(err.Error(), "line 32: an element of the array is longer") {
		t.Errorf("error %v", err)
	}
}

func TestCompressedInputIsRefused(t *testing.T) {
	got, err := readAll(strings.NewReader("\x1f\x8b\x08\x00\nabc\n"), Lines)
	if len(got) > 0 || err == nil || !strings.Contains(err.Error(), "gunzip") {
		t.Errorf("got %q, %v", payloads(got), err)
	}
}

// endless is one line that never ends.
type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return copy(p, bytes.Repeat([]byte("x"), len(p))), nil
}

func TestOversizedLineIsRefusedWithoutReadingItAll(t *testing.T) {
	input := &endless{}
	_, err := readAll(io.MultiReader(strings.NewReader("one\n"), input), Lines)
	if err == nil || !strings.Contains(err.Error(), "line 2: the line is longer than 10000000 bytes") {
		t.Errorf("error %v", err)
	}
	if input.read > maxDataLine+1<<20 {
		t.Errorf("read %d bytes", input.read)
	}
}

func TestJSONIsPubSubsOwn(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 6e6, time.UTC)
	m := connector.Message{Data: []byte{0xfb, 0xff}, Attributes: map[string]string{"k": "<v>"}, OrderingKey: "key", ID: "7", PublishTime: at, EventTime: at.Add(-time.Hour)}
	line := JSONL.Append(nil, m, false)
	const want = `{"data":"+/8=","attributes":{"k":"<v>"},"orderingKey":"key","messageId":"7",` +
		`"publishTime":"2026-01-02T03:04:05.006Z","eventTime":"2026-01-02T02:04:05.006Z","deliveryAttempt":0}` + "\n"
	if string(line) != want {
		t.Errorf("got  %swant %s", line, want)
	}

	var theirs pubsubpb.PubsubMessage
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(line, &theirs); err != nil {
		t.Fatal(err)
	}
	snakeCase, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(&theirs)
	if err != nil {
		t.Fatal(err)
	}
	for _, record := range []string{string(snakeCase), `{"data":"-_8","attributes":{"k":"<v>"},"orderingKey":"key"}`} {
		got, err := parseJSON([]byte(record), false)
		if diff := cmp.Diff(connector.Message{Data: m.Data, Attributes: m.Attributes, OrderingKey: "key"}, got); err != nil || diff != "" {
			t.Errorf("%s: error %v\n%s", record, err, diff)
		}
	}
}

func TestTerminalSeesNoControlCharacter(t *testing.T) {
	m := connector.Message{Data: []byte("é\x1b[2J\n\t\u009b\u202e\xff\x7f")}
	if got, want := string(Lines.Append(nil, m, true)), `é\x1b[2J\n\t\u009b\u202e\xff\x7f`+"\n"; got != want {
		t.Errorf("on a terminal: got %q, want %q", got, want)
	}
	if got, want := string(Lines.Append(nil, m, false)), string(m.Data)+"\n"; got != want {
		t.Errorf("in a file: got %q, want %q", got, want)
	}
}

func FuzzTailToPublish(f *testing.F) {
	f.Add([]byte("hello"), "key", "value", "order")
	f.Add([]byte{0, 0xff, '\n'}, "\u009b\x1b", "\ufffd\\ufffd\u202e\x7f", "\"\r\n\ufeff")
	f.Add([]byte{}, "", "", "")
	f.Fuzz(func(t *testing.T, data []byte, key, value, orderingKey string) {
		if !utf8.ValidString(key) || !utf8.ValidString(value) || !utf8.ValidString(orderingKey) {
			return // The service delivers none such.
		}
		m := connector.Message{Data: data, Attributes: map[string]string{key: value}, OrderingKey: orderingKey}
		line := JSONL.Append(nil, m, false)
		if bytes.ContainsFunc(line[:len(line)-1], isControl) {
			t.Errorf("a control character in %q", line)
		}
		got, err := readAll(bytes.NewReader(line), JSONL)
		if diff := cmp.Diff([]connector.Message{m}, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%s: error %v\n%s", line, err, diff)
		}
	})
}

func FuzzReadJSONL(f *testing.F) {
	f.Add([]byte(`{"text":"a","attributes":{"k":null}}` + "\r\n" + `{"data":"YQ"}`))
	f.Add([]byte("\xff\xfe{\x00}\x00\n\x00"))
	f.Fuzz(func(t *testing.T, file []byte) {
		first, err := readAll(bytes.NewReader(file), JSONL)
		if bad := new(LineError); err != nil && !errors.As(err, &bad) {
			t.Errorf("no line number in %v", err)
		}
		var written []byte
		for _, m := range first {
			written = JSONL.Append(written, m, false)
		}
		second, err := readAll(bytes.NewReader(written), JSONL)
		if diff := cmp.Diff(first, second, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("error %v\n%s", err, diff)
		}
	})
}
