//go:build unix

package flink

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func (s *scene) command(name string, args ...string) *testbinary.Process {
	return testbinary.Start(s.t, append([]string{
		name, "--emulator", s.Addr(), "--subscription", s.Subscription("input"), "--topic", s.Topic("output"),
		"--runner", "flink", "--job-endpoint", s.cluster.JobEndpoint, "--worker-pool", s.flink().WorkerPool,
		"--parallelism", "2", "--checkpoint-interval", "2s",
	}, args...)...)
}

func TestRelayCommandCopiesOnBothTaskManagers(t *testing.T) {
	const n = 10_000
	s := newScene(t)
	s.startPools(commandPool)
	relay := s.command("relay")
	s.awaitReaders()

	want := map[string]connector.Message{}
	for range n / 100 {
		batch := make([]connector.Message, 100)
		for i := range batch {
			id := fmt.Sprint(len(want))
			batch[i] = connector.Message{Data: []byte("\x00\xff" + id), Attributes: map[string]string{"id": id, "é": ""}, OrderingKey: fmt.Sprint("key", (len(want)/100)%7)}
			want[id] = batch[i]
		}
		s.Publish("input", batch...)
	}
	s.AwaitAcked("input")
	for i, p := range s.pools {
		received := s.metric(p, "beampubsub_source_messages_received_total")
		if t.Logf("task manager %d received %v", i, received); received == 0 {
			t.Errorf("task manager %d did none of the work", i)
		}
		var r status.Report
		if err := json.Unmarshal(fetch(t, http.MethodGet, strings.TrimSuffix(p.metricsURL, "metrics")+"status"), &r); err != nil {
			t.Fatal(err)
		}
		if len(r.Steps) != 2 || r.Steps[0].Name != "source.Read" || *r.Steps[1].In != int64(received) || r.Reads[0].Received != int64(received) {
			t.Errorf("task manager %d does not show its own part: %+v", i, r)
		}
	}
	relay.Signal(syscall.SIGTERM)
	if result := relay.Wait(patience); result.Status != 0 {
		t.Fatal(result)
	}
	s.await("the readers to close", func() bool { return s.Stats("input").OpenStreams == 0 })

	for _, got := range s.Drain("output") {
		m := want[got.Attributes["id"]]
		if string(got.Data) != string(m.Data) || !maps.Equal(got.Attributes, m.Attributes) || got.OrderingKey != m.OrderingKey {
			t.Fatalf("got %+v, want %+v once", got, m)
		}
		delete(want, got.Attributes["id"])
	}
	if len(want) > 0 {
		t.Errorf("%d messages were not copied", len(want))
	}
}

func TestCountCommandAcksAcrossTaskManagersAndEndsWhenIdle(t *testing.T) {
	onlyIfLong(t)
	const n = 2000
	s := newScene(t)
	s.startPools(commandPool)
	count := s.command("count", "--window", "1s", "--until-idle", "5s")
	s.awaitReaders()
	for range n / 50 {
		s.send(50, nil)
	}
	if result := count.Wait(patience); result.Status != 0 {
		t.Fatal(result)
	}
	s.AwaitAcked("input")
	s.await("the readers to close", func() bool { return s.Stats("input").OpenStreams == 0 })
	for i, p := range s.pools {
		if nacked := s.metric(p, "beampubsub_source_messages_nacked_total"); nacked > 0 {
			t.Errorf("task manager %d handed back %v counted messages", i, nacked)
		}
	}
	total := 0
	for _, m := range s.Drain("output") {
		var row struct{ Count int }
		if err := json.Unmarshal(m.Data, &row); err != nil {
			t.Fatal(err)
		}
		total += row.Count
	}
	if total != n {
		t.Errorf("counted %d messages, want %d", total, n)
	}
}

// Each message has a key of its own, so that a duplicate cannot hide a loss.
func TestCountCommandLosesNothing(t *testing.T) {
	onlyIfLong(t)
	s := newScene(t)
	s.startPools(commandPool)
	count := s.command("count", "--window", "1s", "--key-attribute", "id", "--delivery-timeout", "1s", "--at-stop", "fire")
	s.awaitReaders()
	counted := map[string]bool{}
	collect := func() int {
		for _, m := range s.Drain("output") {
			var row struct{ Key string }
			if err := json.Unmarshal(m.Data, &row); err != nil {
				t.Fatal(err)
			}
			counted[row.Key] = true
		}
		return len(counted)
	}
	send := func() { s.send(1, map[string]string{"id": fmt.Sprint(len(s.sent))}) }

	for _, strike := range []func() (heal func()){
		func() func() { return s.Refuse(pubsubtest.Publish, codes.Unavailable, pubsubtest.On("output")).Heal },
		func() func() {
			s.pools[0].Kill()
			s.pools[0] = s.startPool(0, commandPool)
			return func() {}
		},
	} {
		before := collect()
		s.await("a window to be written", func() bool { send(); return collect() > before })
		_, failures := s.cluster.progress(t)
		heal := strike()
		s.await("Flink to notice", func() bool {
			send()
			_, now := s.cluster.progress(t)
			return now > failures
		})
		heal()
	}
	s.AwaitAcked("input")
	s.await("every message's row", func() bool { return collect() == len(s.sent) })

	// A stop writes the open windows, and its own savepoint releases their acks.
	before := collect()
	s.await("a window to be written", func() bool { send(); return collect() > before })
	count.Signal(syscall.SIGTERM)
	if result := count.Wait(worker.DefaultBudget + time.Second); result.Status != 0 {
		t.Fatal(result)
	}
	s.await("all that was counted to be acked", func() bool { return s.Stats("input").Backlog == len(s.sent)-collect() })
}
