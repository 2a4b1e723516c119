package integration

import (
	"math/rand/v2"
	"runtime/debug"
	"strconv"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// The settings under which Pulsar's client sent the memory of one batch as
// another's, by releasing a batch that had timed out while it was being written.
const (
	churnBytes           = 8 << 10
	churnBatchBytes      = 128 << 10
	churnDeliveryTimeout = 3 * time.Second
	// churnMemory is a few dozen batches, so that their memory is reused at once.
	churnMemory = 4 << 20
)

// Rounds that run together share the sink's pools of memory, as a worker's sinks do.
func TestChurn(t *testing.T) {
	// Collections would take most of the time, and empty those pools.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	total, restarts := &tally{}, restartsSoFar()
	atOnce(1, sized(2, 100), 6, func(round int) {
		t.Run(strconv.Itoa(round), func(t *testing.T) { total.add(churn(t, round, sized(6_000, 50_000))) })
	})
	t.Logf("%d rounds passed, with %d restarts: %+v", total.schedules, restartsSoFar()-restarts, total.balance)
	if total.schedules > 0 && restartsSoFar() == restarts {
		t.Error("no job restarted, so no batch expired in flight")
	}
}

// churn has the source read only numbers, which a step makes into messages, and
// checks what the broker accepts without keeping it.
func churn(t *testing.T, round, messages int) balance {
	s := newScene(t, setting{job: relay, bytes: churnBytes})
	s.must(s.DeleteSubscription(s.audits[0]))
	broker.At(s.Addr()).OnPublish(func(topic string, published []connector.Message) {
		if topic == s.Topic(outTopic) {
			for _, m := range published {
				s.enterCopy(m)
			}
		}
	})
	proxy := newProxy(t, s.address)
	s.address = proxy.addr()
	r := s.run(2*time.Second, func(m connector.Message, emit func(connector.Message)) error {
		n, err := strconv.Atoi(string(m.Data))
		emit(s.message(n))
		return err
	}, sink.Batch(1000, churnBatchBytes), sink.Linger(time.Millisecond), sink.DeliveryTimeout(churnDeliveryTimeout), sink.MemoryBudget(churnMemory))

	// One stall times out calls, and the other whole batches, which fails the job.
	random := rand.New(rand.NewPCG(uint64(round), 0))
	stalls := []time.Duration{churnDeliveryTimeout / 3, churnDeliveryTimeout}
	random.Shuffle(len(stalls), func(i, j int) { stalls[i], stalls[j] = stalls[j], stalls[i] })
	for _, stall := range stalls {
		half := messages / len(stalls)
		var numbers []string
		for _, n := range s.issue(half) {
			numbers = append(numbers, strconv.Itoa(n))
		}
		// The rest is sent once the proxy has stalled, so that it surely stalls traffic.
		const rest = 1000
		s.Publish(inTopic, pubsubtest.Text(numbers[:half-rest]...)...)
		stallAt := half - random.IntN(half/2) - 1
		r.await("traffic flowed", func() bool { return s.balance().Lost <= stallAt || s.balance().Corrupt > 0 })
		resume := proxy.stall()
		s.Publish(inTopic, pubsubtest.Text(numbers[half-rest:]...)...)
		time.Sleep(stall + time.Duration(100+random.IntN(400))*time.Millisecond) //nolint:forbidigo // The stall's length is the fault.
		// What was held back flows for a moment, as a cut connection would hide its state.
		resume()
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond) //nolint:forbidigo // The seed picks the moment of the cut.
		proxy.stop()()
	}
	r.awaitAcked()
	_ = r.stop() // It may be between two attempts, with only duplicates left.
	return s.requireWhole(t)
}
