package integration

import (
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/residue"
)

// In each case a user's step fails the job while one owner has a call that
// hangs. If it stays so, that owner's close is abandoned. If it is then denied,
// no bundle is left to hear of it.
func TestResidueCounters(t *testing.T) {
	hanging := map[string]broker.Rule{
		"publisher":             {Method: broker.Publish, Resource: outTopic},
		"dead_letter_publisher": {Method: broker.Publish, Resource: deadTopic},
		"subscriber":            {Method: broker.ModifyAckDeadline, Resource: inSubscription},
	}
	var counters []string
	for owner := range hanging {
		counters = append(counters, "beampubsub_"+owner+"_shutdowns_abandoned_total", "beampubsub_"+owner+"_failures_unreported_total")
	}

	for owner, rule := range hanging {
		for _, kind := range []string{"shutdowns_abandoned", "failures_unreported"} {
			t.Run(owner+"_"+kind, func(t *testing.T) {
				residue.Reset()
				s := newScene(t, setting{job: relay})
				s.must(s.CreateTopic(deadTopic))
				budget := 2 * time.Second
				if rule.Hang = true; kind == "failures_unreported" {
					rule.Refuse, budget = codes.PermissionDenied, roomyBudget
				}

				var first sync.Once
				reached, fail := make(chan struct{}), make(chan struct{})
				r := s.run(budget, func(m connector.Message, emit func(connector.Message)) (err error) {
					first.Do(func() {
						close(reached)
						<-fail
						emit(connector.Message{}) // An empty message becomes a dead letter.
						err = errStepFailed
					})
					emit(m)
					return err
				}, sink.DeadLetterTopic(s.Topic(deadTopic)))
				restarts := restartsSoFar()
				s.send(1)
				<-reached
				// Otherwise the fault could hit this call, which no close waits for, in place of the nack.
				r.await("the lease was extended", func() bool { return s.input().Extended > 0 })
				fault := broker.FrontAt(s.Addr()).Inject(rule)
				close(fail)

				if rule.Refuse == codes.OK {
					r.await("the job restarted", func() bool { return restartsSoFar() > restarts })
				} else {
					r.await("the job was closing", func() bool {
						return fault.Hits() > 0 && (s.input().Nacked > 0 || s.input().OpenStreams == 0)
					})
				}
				fault.Heal()
				r.await("the job restarted", func() bool { return restartsSoFar() > restarts })
				s.ExpireLeases()
				s.send(1)
				r.awaitAcked()

				samples := scrape()
				for _, counter := range counters {
					want := 0
					if counter == "beampubsub_"+owner+"_"+kind+"_total" {
						want = 1
					}
					if got, ok := samples[counter]; !ok || got != want {
						t.Errorf("after the restart %s is %d (present: %v), want %d", counter, got, ok, want)
					}
				}
				s.must(r.stop())
				s.settle()
			})
		}
	}
}
