package progress

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/internal/metrics"
)

func TestSummaryLeavesOutZerosThatSayNothing(t *testing.T) {
	for _, c := range []struct {
		figures Figures
		counts  metrics.Counts
		want    string
	}{
		{Figures{Publishes: true}, metrics.Counts{}, "published 0 in 1.5s"},
		{Figures{Reads: true}, metrics.Counts{Received: 3, Nacked: 3}, "received 3, acked 0, handed back 3 in 1.5s"},
		{
			Figures{Reads: true, Publishes: true},
			metrics.Counts{Received: 9, Published: 9, Acked: 9, Failed: 2, DeadLettered: 2, Restarts: 1},
			"received 9, published 7, acked 9, failed 2, dead-lettered 2, restarts 1 in 1.5s",
		},
	} {
		if got := c.figures.Summary(c.counts, 1500*time.Millisecond); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestLogsGoAboveTheLiveLine(t *testing.T) {
	var screen strings.Builder
	console := NewConsole(&screen)
	fmt.Fprintln(console, "before")
	console.draw(Figures{Reads: true}.live(metrics.Counts{Received: 60, Acked: 50, Held: 10}, metrics.Counts{Received: 10}, time.Second/2))
	fmt.Fprintln(console, "during")
	console.draw("")
	fmt.Fprintln(console, "after")
	console.Flush(time.Minute)

	const live = "received 60, acked 50, held 10 (100/s)"
	if want := "before\n" + eraseLine + live + eraseLine + "during\n" + live + eraseLine + "after\n"; screen.String() != want {
		t.Errorf("got  %q\nwant %q", screen.String(), want)
	}
}
