package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/fsouza/fake-gcs-server/fakestorage"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func archivable() []connector.Message {
	messages := numbered(300)
	for i := range messages {
		messages[i].OrderingKey = fmt.Sprint("clé-", i/100)
	}
	messages[0].Attributes["ordering_key"] = "a real attribute"
	return append(messages, connector.Message{Data: []byte("\x00\xff\n"), Attributes: map[string]string{"ordering_key": "and no key"}})
}

func (w world) expectReplayed(sent []connector.Message) {
	w.t.Helper()
	got := w.Drain("dst-sub")
	expectSame(w.t, got, sent)
	expectKeysInOrder(w.t, slices.DeleteFunc(got, func(m connector.Message) bool { return m.OrderingKey == "" }))
}

func TestArchiveThenReplayGivesTheMessagesBack(t *testing.T) {
	for _, format := range []string{"avro", "jsonl"} {
		t.Run(format, func(t *testing.T) {
			w, dir, sent := newWorld(t, pubsubtest.Ordered()), t.TempDir(), archivable()
			w.Publish("src", sent...)
			expect(t, w.run(0, "archive --subscription src-sub --until-idle 500ms --file-bytes 4KB --dir "+dir+" --format "+format, ""), 0, "archived 301", "acked 301")
			all, _ := filepath.Glob(dir + "/*/*")
			finished, _ := filepath.Glob(dir + "/????-??-??/*." + format)
			if unfinished, _ := filepath.Glob(dir + "/.*"); len(finished) < 3 || len(finished) != len(all) || len(unfinished) > 0 {
				t.Errorf("the folder has %q and %q", all, unfinished)
			}
			for _, path := range finished { // A replay goes by what a file holds.
				if err := os.Rename(path, strings.TrimSuffix(path, "."+format)); err != nil {
					t.Fatal(err)
				}
			}
			w.run(0, "replay --topic dst "+dir, "")
			w.expectReplayed(sent)
		})
	}
}

func TestArchiveAndReplayThroughCloudStorage(t *testing.T) {
	w, sent := newWorld(t, pubsubtest.Ordered()), archivable()
	fake, err := fakestorage.NewServerWithOptions(fakestorage.Options{NoListener: true})
	if err != nil {
		t.Fatal(err)
	}
	fake.CreateBucketWithOpts(fakestorage.CreateBucketOpts{Name: "bucket"})
	cloud := httptest.NewServer(fake.HTTPHandler())
	defer cloud.Close()
	run := func(line string) testbinary.Result {
		cmd := testbinary.Command(t, w.args(line)...)
		cmd.Env = append(cmd.Environ(), "STORAGE_EMULATOR_HOST="+cloud.URL)
		return testbinary.StartCommand(t, cmd).Wait(soon)
	}
	w.Publish("src", sent...)
	expect(t, run("archive --subscription src-sub --dir gs://absent/orders"), 1, "the bucket of gs://absent/orders does not exist")
	expect(t, run("archive --subscription src-sub --until-idle 500ms --file-bytes 4KB --dir gs://bucket/orders"), 0, "acked 301")
	expect(t, run("replay --topic dst gs://bucket/orders/"), 0)
	w.expectReplayed(sent)
}

func TestAStopAbandonsAHungUploadAndCountsIt(t *testing.T) {
	w := newWorld(t)
	var uploading atomic.Bool
	testEnded := make(chan struct{})
	cloud := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			reply.WriteHeader(http.StatusForbidden) // As for an account that may only write.
			return
		}
		uploading.Store(true)
		<-testEnded
	}))
	defer cloud.Close()
	defer close(testEnded)
	w.Publish("src", numbered(3)...)
	cmd := testbinary.Command(t, w.args("archive --subscription src-sub --dir gs://bucket/orders --file-duration 100ms --shutdown-timeout 2s")...)
	cmd.Env = append(cmd.Environ(), "STORAGE_EMULATOR_HOST="+cloud.URL)
	p := testbinary.StartCommand(t, cmd)
	w.Eventually("an upload", uploading.Load)
	p.Signal(syscall.SIGTERM)
	r := expect(t, p.Wait(soon), 1, "beampubsub_archive_writer_shutdowns_abandoned_total 1")
	if strings.Contains(r.Stderr, "failures_unreported") || w.Stats("src-sub").Acked > 0 {
		t.Errorf("with the subscription at %+v: %v", w.Stats("src-sub"), r)
	}
}

func writeArchive(t *testing.T, files map[string]string) (dir string) {
	dir = t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestReplaySelectsAndStamps(t *testing.T) {
	w := newWorld(t)
	dir := writeArchive(t, map[string]string{"march": `
{"text":"early","attributes":{"k":""},"publishTime":"2026-03-01T08:59:59.999999Z"}
{"text":"first","attributes":{"k":""},"publishTime":"2026-03-01T09:00:00Z"}
{"text":"unmatched","publishTime":"2026-03-01T09:10:00Z"}
{"text":"stamped","attributes":{"k":"","at":"before"},"publishTime":"2026-03-01T09:20:00Z"}
{"text":"late","attributes":{"k":""},"publishTime":"2026-03-01T10:00:00Z"}`})
	expect(t, w.run(0, "replay --topic dst --from 2026-03-01T10:00:00+01:00 --to 2026-03-01T10:00:00Z --filter attributes:k --timestamp-attribute at "+dir, ""), 0, "leftOut=3")
	expectSame(t, w.Drain("dst-sub"), []connector.Message{
		{Data: []byte("first"), Attributes: map[string]string{"k": "", "at": "2026-03-01T09:00:00Z"}},
		{Data: []byte("stamped"), Attributes: map[string]string{"k": "", "at": "before"}},
	})

	text := writeArchive(t, map[string]string{"text": "a\nb\n"})
	expect(t, w.run(1, "replay --topic dst "+text, ""), 1, "text, line 1", "--format lines")
	expect(t, w.run(1, "replay --topic dst --format lines --from 2026-03-01T09:00:00Z "+text, ""), 1, "has no publish time")
	w.run(0, "replay --topic dst --format lines "+text, "")
	expectSame(t, w.Drain("dst-sub"), pubsubtest.Text("a", "b"))
}

func TestReplayNamesDamageAndItsAdviceWorks(t *testing.T) {
	w := newWorld(t)
	dir := writeArchive(t, map[string]string{
		"1": `{"text":"a"}`, "2": "{\"text\":\"b\"}\n\n{\"text\":\n{\"text\":\"c\"}\n", "3.avro": "Obj\x01\x04", "4": `{"text":"d"}`,
	})
	follow := func(r testbinary.Result, advice string) string {
		flag := regexp.MustCompile(advice + `, use (.*)`).FindStringSubmatch(r.Stderr)
		if flag == nil {
			t.Fatalf("no advice %q in %v", advice, r)
		}
		return "replay --topic dst " + dir + " " + flag[1]
	}
	r := expect(t, w.run(1, "replay --topic dst "+dir, ""), 1, dir+"/2, line 3: ", "run it again with --resume-at "+dir+"/2:2\n")
	r = expect(t, w.run(1, follow(r, "to leave out that record"), ""), 1, dir+"/3.avro, at its start: the Avro file is damaged")
	w.run(0, follow(r, "to leave out the rest of that file"), "")
	expectSame(t, w.Drain("dst-sub"), pubsubtest.Text("a", "b", "c", "d"))
}

func TestArchiveAndReplayRefuseWrongUse(t *testing.T) {
	w := newWorld(t)
	file := writeArchive(t, map[string]string{"file": ""}) + "/file"
	for line, want := range map[string]string{
		"archive --subscription src-sub":                                             "archive needs --dir",
		"archive --subscription src-sub --dir s3://b":                                "neither a local path nor gs://",
		"archive --subscription src-sub --dir d --format lines":                      "want avro or jsonl",
		"archive --subscription src-sub --dir d --file-duration 1h":                  "needs a --max-lease of at least 2h",
		"replay --topic dst":                                                         "needs a PATH",
		"replay --topic dst d --from yesterday":                                      "RFC 3339",
		"replay --topic dst d --from 2026-03-02T00:00:00Z --to 2026-03-01T00:00:00Z": "--from must be before --to",
		"replay --topic dst d --resume-at d":                                         "a colon and the number",
	} {
		expect(t, w.run(2, line, ""), 2, want)
	}
	expect(t, w.run(1, "archive --subscription src-sub --dir "+file+"/below", ""), 1, "give a folder that this user can write to")
	expect(t, w.run(1, "replay --topic dst "+file+".absent", ""), 1, "no such file")
}
