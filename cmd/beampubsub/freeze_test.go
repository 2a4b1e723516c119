//go:build unix

package main

import (
	"encoding/json"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/pipelines"
)

func TestCountIsExactAfterAFreezePastItsLeases(t *testing.T) {
	w := newWorld(t)
	// A window that starts now stays open for as long as the test may take.
	sent, now := numbered(300), strconv.FormatInt(time.Now().UnixMilli(), 10)
	for _, m := range sent {
		m.Attributes["at"] = now
	}
	w.Publish("src", sent...)
	count := w.start("count --subscription src-sub --topic dst --window 1m --timestamp-attribute at --watermark-delay 10m")
	w.Eventually("all are held", func() bool { return w.Stats("src-sub").Extended >= len(sent) })

	count.Signal(syscall.SIGSTOP)
	w.ExpireLeases()
	extended := w.Stats("src-sub").Extended
	count.Signal(syscall.SIGCONT)
	w.Eventually("the copies are held", func() bool {
		s := w.Stats("src-sub")
		return s.Redelivered >= len(sent) && s.Extended >= extended+len(sent)
	})
	count.AwaitStderr("not read twice")
	count.Signal(syscall.SIGTERM)
	expect(t, count.Wait(soon), exitClean)

	var total int64
	for _, m := range w.Drain("dst-sub") {
		var row pipelines.CountRow
		if err := json.Unmarshal(m.Data, &row); err != nil {
			t.Fatal(err)
		}
		total += row.Count
	}
	if s := w.Stats("src-sub"); total != int64(len(sent)) || s.Backlog != 0 {
		t.Errorf("counted %d of %d, with %+v", total, len(sent), s)
	}
}
