package main

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func archived(t *testing.T, f format.Format, messages ...connector.Message) string {
	var file bytes.Buffer
	encoder, err := f.NewEncoder(&file)
	for i := 0; i < len(messages) && err == nil; i++ {
		_, err = encoder.Append(&messages[i])
	}
	if err != nil || encoder.Finish() != nil {
		t.Fatal("cannot encode", err)
	}
	return file.String()
}

func TestCheckListsEveryDamagedFileWithNoConnection(t *testing.T) {
	t.Parallel()
	const ours = "2026-03-01T09-05-00.123456Z_ABCDEFGH2345.txt"
	avro, jsonl := archived(t, format.Avro, numbered(3)...), archived(t, format.JSONL, numbered(4)...)
	dir := writeArchive(t, map[string]string{"a": avro, "b": jsonl, "c": `{"text":"plain"}`})
	r := expect(t, testbinary.Run(t, "", "replay", "--check", dir), 0)
	if want := "verified: files 2, messages 7\nno checksum: files 1, messages 1\n"; !strings.HasPrefix(r.Stdout, want) {
		t.Errorf("want %q, got %v", want, r)
	}

	bad := writeArchive(t, map[string]string{ours: "", "a": avro[:len(avro)-1], "b": strings.Replace(jsonl, `"n":"1"`, `"n":"9"`, 1)})
	r = expect(t, testbinary.Run(t, "", "replay", "--check", bad, dir), 1, "damaged or cannot be read: 3 of 6")
	for _, want := range []string{ours + ", at its start", bad + "/a, record 1", bad + "/b, line 2", "verified: files 2,", "files 3, messages still readable 3"} {
		if !strings.Contains(r.Stdout, want) {
			t.Errorf("want %q, got %v", want, r)
		}
	}
}

func TestReplaySkipsWhatOtherProgramsLeave(t *testing.T) {
	w := newWorld(t)
	dir := writeArchive(t, map[string]string{
		"part-0": "a\n", ".part-0.crc": "crc\x00", "._part-0": "\x00\x05\x16\x07", "_SUCCESS": `{"committer":"magic"}`, "part-1.avro": "",
	})
	w.run(0, "replay --topic dst --format lines "+dir+" "+dir+"/_SUCCESS", "")
	expectSame(t, w.Drain("dst-sub"), pubsubtest.Text("a"))
}

func TestPublishTakesAnArchivesJSONL(t *testing.T) {
	w := newWorld(t)
	w.run(0, "publish --topic dst --format jsonl", archived(t, format.JSONL, numbered(3)...))
	expectSame(t, w.Drain("dst-sub"), numbered(3))
}

func TestReplayPrintsAnyNameAsTextAndItsHintCanBePasted(t *testing.T) {
	const name = "a\nb\x1b[2J 'c' \"$d\" \\ e:1 %41 sink.Linger é\xff"
	lines := strings.SplitAfter(archived(t, format.JSONL, pubsubtest.Text("a", "b", "c", "d")...), "\n")
	for _, logFormat := range []string{"text", "json"} {
		t.Run(logFormat, func(t *testing.T) {
			w, dir := newWorld(t), t.TempDir()
			if err := os.WriteFile(filepath.Join(dir, name), []byte(lines[0]+lines[3]), 0o600); err != nil {
				if os.Getenv("CI") != "" {
					t.Fatal(err)
				}
				t.Skip("this file system takes no such name:", err)
			}
			replay := "replay --topic dst --log-format " + logFormat + " " + dir
			r := w.run(1, replay, "")
			hint := regexp.MustCompile(`to leave out records 2 to 3, use (--resume-at .*:4)`).FindStringSubmatch(r.Stderr)
			if hint == nil || strings.Contains(r.Stderr, "a\nb") || strings.Contains(r.Stderr, "\x1b") {
				t.Fatal(r)
			}
			expect(t, w.startInShell(`exec "$@" `+hint[1], replay).Wait(soon), 0)
			expectSame(t, w.Drain("dst-sub"), pubsubtest.Text("a", "d"))
		})
	}
}

func TestTheSystemsErrorsQuoteANameToo(t *testing.T) {
	t.Parallel()
	expect(t, testbinary.Run(t, "", "replay", "--check", t.TempDir()+"/a\nb"), 1, `/a\nb": no such file`)
}
