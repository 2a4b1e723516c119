package integration

import (
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// roomyBudget is for stops that are not meant to run out of time.
const roomyBudget = 10 * time.Second

// ackDeadline is the lease that the connector asks for.
const ackDeadline = 10 * time.Second

func requireOnceEach(t *testing.T, b balance) {
	t.Helper()
	if b.Duplicated > 0 {
		t.Errorf("messages were duplicated: %+v", b)
	}
}

func TestRelayCopiesEachMessageOnce(t *testing.T) {
	t.Parallel()
	s := newScene(t, setting{job: relay, emulator: true, keys: 7})
	s.send(10_000)
	if result := s.start(roomyBudget, "--until-idle", "3s").result(); result.Status != 0 {
		t.Fatal(result)
	}
	if left := s.input().Backlog; left > 0 {
		t.Fatalf("%d messages are not acked", left)
	}
	requireOnceEach(t, s.settle())
}

func TestRelayLosesNothingToKill(t *testing.T) {
	t.Parallel()
	s := newScene(t, setting{job: relay, emulator: true})
	for kill := range 3 {
		p := s.start(roomyBudget)
		before := s.input().Acked
		s.sendUntil("the relay to be under way", func() bool { return s.input().Acked > before+500 && s.input().Outstanding > 0 })
		// Once, it is sure to die with messages that it has read and not published.
		if kill == 1 {
			hang := s.Hang(pubsubtest.Publish)
			s.sendUntil("a publish in flight", func() bool { return hang.Hits() > 0 })
			p.Kill()
			s.Eventually("the stream to end", func() bool { return s.input().OpenStreams == 0 })
			hang.Heal()
		}
		p.Kill()
		s.requireNoEarlyAck()
	}
	// The leases of the dead run out by themselves here.
	p := s.start(roomyBudget)
	s.settle()
	p.terminateCleanly()
}

func TestRelayStopsCleanlyUnderTraffic(t *testing.T) {
	t.Parallel()
	s := newScene(t, setting{job: relay, emulator: true})
	for range 3 {
		// The budget is far away, so it is not what ends the stop in time.
		p := s.start(roomyBudget)
		before := s.input().Acked
		s.sendUntil("the relay to be under way", func() bool { return s.input().Acked > before+500 && s.input().Outstanding > 0 })
		s.send(500)
		took := p.terminateCleanly()
		if t.Logf("stopped in %v", took); took > 2*time.Second {
			t.Error("the stop overran: want 2 s at most")
		}
		if left := s.input().Outstanding; left > 0 {
			t.Errorf("%d messages were neither acked nor handed back", left)
		}
	}
	p := s.start(roomyBudget)
	s.AwaitAcked(inSubscription)
	p.terminateCleanly()
	requireOnceEach(t, s.settle())
}

func TestRelayStopsOnTimeInSilence(t *testing.T) {
	t.Parallel()
	s := newScene(t, setting{job: relay, emulator: true})
	p := s.start(2 * time.Second)
	s.sendUntil("the relay to be under way", func() bool { return s.input().Acked > 0 })
	hang := s.Hang(pubsubtest.Publish)
	s.sendUntil("a publish in flight", func() bool { return hang.Hits() > 0 })
	silence := s.Silence()

	result, took := p.terminate()
	t.Logf("stopped in %v", took)
	if result.Status != 1 || !strings.Contains(result.Stderr, "beampubsub_publisher_shutdowns_abandoned_total 1") {
		t.Fatalf("the abandoned close was not reported: %v", result)
	}

	s.ResetConnections()
	silence.Heal()
	hang.Heal()
	s.ExpireLeases()
	p = s.start(roomyBudget)
	s.settle()
	p.terminateCleanly()
}

// The emulator answers no ping, so a client that waits for one reconnects after 15 s.
func TestIdleRelayLogsNothing(t *testing.T) {
	t.Parallel()
	// In place of pings the relay probes with empty extensions, at least 750 ms apart.
	const probes = 20
	s := newScene(t, setting{job: relay, emulator: true})
	p := s.start(roomyBudget)
	s.send(1)
	s.settle()
	logged, streams := p.Stderr(), s.input().StreamsOpened

	front := broker.FrontAt(s.Addr())
	before := front.Calls(broker.ModifyAckDeadline)
	s.Eventually("the relay to probe for longer than it would wait for a ping", func() bool {
		return front.Calls(broker.ModifyAckDeadline) > before+probes || p.Stderr() != logged || s.input().StreamsOpened > streams
	})
	if since := strings.TrimPrefix(p.Stderr(), logged); since != "" {
		t.Errorf("an idle relay logged %q", since)
	}
	if more := s.input().StreamsOpened - streams; more > 0 {
		t.Errorf("an idle relay opened %d more streams", more)
	}

	s.send(1)
	requireOnceEach(t, s.settle())
	p.terminateCleanly()
	t.Logf("it used %v of CPU in all, with %d idle probes", p.result().CPU, probes)
}

func TestCountLosesNothingToKillsInOpenWindows(t *testing.T) {
	t.Parallel()
	s := newScene(t, setting{job: count, emulator: true})
	for range 3 {
		p := s.start(roomyBudget, "--window", "2s")
		before := s.input().Acked
		// A window closes 2 s after its end, so what was just sent is in an open one.
		s.Eventually("a window to close while others are open", func() bool {
			s.send(4)
			return s.input().Acked > before && s.input().Outstanding > 0
		})
		p.Kill()
		s.requireNoEarlyAck()
		if s.balance().Lost == 0 {
			t.Fatal("the kill hit no open window")
		}
		s.Eventually("the stream to end", func() bool { return s.input().OpenStreams == 0 })
		s.ExpireLeases()
	}
	p := s.start(roomyBudget, "--window", "2s")
	t.Logf("%+v", s.settle())
	p.terminateCleanly()
}

func TestAKillLosesNothingWhoseWriteIsUnanswered(t *testing.T) {
	for job, flags := range map[job][]string{relay: nil, count: {"--window", "1s", "--watermark-delay", "100ms"}} {
		t.Run(string(job), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, setting{job: job})
			refusal := s.Refuse(pubsubtest.Publish, codes.Unavailable, pubsubtest.On(outTopic))
			running := s.start(5*time.Second, flags...)
			s.Eventually("the job to read", func() bool { return s.input().OpenStreams > 0 })
			s.send(200)
			before := refusal.Hits()
			s.Eventually("a write to be tried again and again", func() bool { return refusal.Hits() >= before+6 })
			running.Kill()
			s.requireNoEarlyAck()

			refusal.Heal()
			s.ExpireLeases()
			s.start(5*time.Second, append(flags, "--until-idle", "1s")...).result()
			s.settle()
		})
	}
}

// outlastLeases waits until the broker has let n leases run out, one after the
// other, on a message of another subscription that nobody extends.
func (s *scene) outlastLeases(n int) {
	s.t.Helper()
	const neglected = "neglected"
	s.must(s.CreateSubscription(neglected, neglected, pubsubtest.AckDeadline(ackDeadline)))
	s.Publish(neglected, pubsubtest.Text("never acked")...)
	pull := &pubsubpb.PullRequest{Subscription: s.Subscription(neglected), MaxMessages: 1}
	s.Eventually("leases that nobody extends to run out", func() bool {
		s.must(broker.FrontAt(s.Addr()).Do(s.t.Context(), broker.Pull, pull, nil))
		return s.Stats(neglected).Redelivered >= n
	})
}

func TestStalledSinkCausesNoRedelivery(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		emulator bool
		backlog  int
	}{
		// The flow-control limit is 20,000 messages, and the emulator ignores it.
		"pubsubtest": {false, 100_000},
		"emulator":   {true, 5_000},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, setting{job: relay, emulator: c.emulator, bytes: 64})
			s.send(c.backlog)
			hang := s.Hang(pubsubtest.Publish)
			p := s.start(roomyBudget)
			s.Eventually("the sink to stall", func() bool { return hang.Hits() > 0 })

			s.outlastLeases(2)
			stalled := s.input()
			hang.Heal()
			s.settle()
			p.terminateCleanly()

			if after := s.input(); after.Redelivered > 0 || after.Expired > 0 {
				t.Errorf("leases ran out: %+v", after)
			}
			if stalled.Acked > 0 || stalled.Outstanding == 0 {
				t.Errorf("the stall held nothing back: %+v", stalled)
			}
		})
	}
}
