package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

// A relay with default flags, on real sockets. The short form sends for longer
// than an outage takes to be reported, and the long one for longer than the
// delivery timeout.
func TestANarrowUplinkOnlySlowsARelay(t *testing.T) {
	for _, c := range []struct{ kilobytesPerSecond, messages, bytes int }{
		{250, sized(300, 6000), 10_000},
		{500, sized(600, 6000), 10_000},
		{500, 1, sized(6_000_000, 9_900_000)},
	} {
		t.Run(fmt.Sprintf("%d of %d bytes at %d KB a second", c.messages, c.bytes, c.kilobytesPerSecond), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, setting{job: relay})
			s.Timeout += 5 * time.Minute
			link := newProxy(t, s.address)
			link.toServer.slow(bandwidth(c.kilobytesPerSecond))
			s.address = link.addr()
			s.Publish(inTopic, slices.Repeat([]connector.Message{{Data: make([]byte, c.bytes)}}, c.messages)...)

			p, began := s.start(20*time.Second), time.Now()
			s.AwaitAcked(inSubscription)
			copies := len(s.Drain(s.audits[0]))
			t.Logf("%.0f KB a second, with the start; %d copies", float64(c.messages*c.bytes)/1000/time.Since(began).Seconds(), copies)
			result, _ := p.terminate()
			if result.Status != 0 || copies < c.messages || copies > c.messages*21/20 || strings.Contains(result.Stderr, "WARN") {
				t.Errorf("%d copies: %v", copies, result)
			}
		})
	}
}
