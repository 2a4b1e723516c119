package main

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestWhatAFilterLeavesOutOfARelayIsAckedAndCounted(t *testing.T) {
	w := newWorld(t)
	sent := numbered(20)
	w.Publish("src", sent...)
	p := w.start(relay + `--metrics-addr 127.0.0.1:0 --filter hasPrefix(attributes.n,"1")`)
	w.AwaitAcked("src-sub")
	if page := scrape(t, p); !strings.Contains(page, `beampubsub_source_messages_filtered_total{subscription="`+w.Subscription("src-sub")+"\"} 9\n") {
		t.Errorf("no count of 9 in\n%s", page)
	}
	p.Signal(syscall.SIGTERM)
	expect(t, p.Wait(soon), exitClean, "published 11, acked 20, filtered out 9")
	expectSame(t, w.Drain("dst-sub"), append(sent[10:], sent[1]))
}

func TestARateIsKeptAndDoesNotHoldUpAStop(t *testing.T) {
	for _, line := range []string{relay, "redrive --subscription dead-sub "} {
		t.Run(strings.Fields(line)[0], func(t *testing.T) {
			const rate, backlog = 20, 3000
			w := newWorld(t)
			for range backlog {
				w.failed(connector.Message{Topic: w.Topic("dst")}, connector.Refused)
			}
			w.Publish("src", numbered(backlog)...)
			began := time.Now()
			p := w.start(line + "--rate 20")
			w.Eventually("a second's worth", func() bool { return w.Stats("dst-sub").Backlog > rate })
			p.Signal(syscall.SIGTERM)
			expect(t, p.Wait(soon), exitClean)

			published, acked := w.Stats("dst-sub").Backlog, w.Stats("src-sub").Acked+w.Stats("dead-sub").Acked
			if took := time.Since(began); float64(published) > 2+rate*took.Seconds() || acked != published {
				t.Errorf("published %d and acked %d in %v", published, acked, took)
			}
		})
	}
}

func TestSeekMovesASubscription(t *testing.T) {
	w := newWorld(t, pubsubtest.RetainAcked())
	const seek = "seek --subscription src-sub "
	between := time.Now().Add(-time.Minute)
	w.PublishAt("src", between.Add(-time.Minute), pubsubtest.Text("early")...)
	w.Publish("src", pubsubtest.Text("late")...)
	snapshot := &pubsubpb.CreateSnapshotRequest{Name: "projects/" + pubsubtest.Project + "/snapshots/both", Subscription: w.Subscription("src-sub")}
	if _, err := w.subscriberClient().CreateSnapshot(t.Context(), snapshot); err != nil {
		t.Fatal(err)
	}
	w.Drain("src-sub")

	w.run(exitClean, seek+"--to "+between.In(time.FixedZone("", 7200)).Format(time.RFC3339), "")
	expectSame(t, w.Drain("src-sub"), pubsubtest.Text("late"))
	w.run(exitClean, seek+"--snapshot both", "")
	expectSame(t, w.Drain("src-sub"), pubsubtest.Text("early", "late"))

	expect(t, w.run(exitFailed, seek+"--snapshot gone", ""), exitFailed, "snapshots/gone does not exist")
	expect(t, w.run(exitUsage, seek+"--to 2024-05-01", ""), exitUsage, "with its zone")
	expect(t, w.run(exitUsage, seek, ""), exitUsage, "either --to or --snapshot")
}
