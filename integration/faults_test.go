package integration

import (
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// fault is something that can go wrong under a running job.
type fault struct {
	name string
	// inject returns what heals it, or nil if it is over.
	inject func(r *rehearsal, random *rand.Rand) (heal func())
}

// retryable are the codes on which Google's client retries a publish.
var retryable = []codes.Code{
	codes.Aborted, codes.Canceled, codes.DeadlineExceeded, codes.Internal, codes.ResourceExhausted, codes.Unavailable, codes.Unknown,
}

// poison is the one fault that a rehearsal must be set up for.
const poison = "bad messages"

var faults = []fault{
	{"silence", func(r *rehearsal, _ *rand.Rand) func() { return r.Silence().Heal }},
	{"reset", func(r *rehearsal, _ *rand.Rand) func() { r.ResetConnections(); return nil }},
	{"proxy down", func(r *rehearsal, _ *rand.Rand) func() { return r.proxy.stop() }},
	{"half-open", func(r *rehearsal, _ *rand.Rand) func() { r.proxy.strand(); return nil }},
	{"slow link", func(r *rehearsal, random *rand.Rand) func() {
		b := pick(random, latency(50*time.Millisecond, 250*time.Millisecond), bandwidth(20), slivers)
		return pick(random, &r.proxy.toServer, &r.proxy.toClient).slow(b)
	}},
	{"narrow uplink", func(r *rehearsal, random *rand.Rand) func() {
		heal := r.proxy.toServer.slow(bandwidth(pick(random, 50, 250, 500)))
		r.send(20 * burstMessages) // A backlog, so that the link is full.
		return heal
	}},

	{"publishes refused", func(r *rehearsal, random *rand.Rand) func() {
		heal := r.refuse(pubsubtest.Publish, random)
		r.send(10 * burstMessages) // So that batches wait behind the one that is retried.
		return heal
	}},
	{"publishes hang", func(r *rehearsal, _ *rand.Rand) func() { return r.tallied("hung publish", r.Hang(pubsubtest.Publish)) }},
	{"publish replies lost", func(r *rehearsal, random *rand.Rand) func() {
		rule := pick(random, broker.Rule{DropReply: true}, broker.Rule{HangReply: true})
		rule.Method = broker.Publish
		return r.tallied("lost publish reply", broker.FrontAt(r.Addr()).Inject(rule))
	}},
	{poison, sendPoison},
	{"streams refused", func(r *rehearsal, random *rand.Rand) func() {
		heal := r.refuse(pubsubtest.StreamingPull, random)
		r.EndStreams(pick(random, append([]codes.Code{codes.OK}, retryable...)...))
		return heal
	}},
	{"acks fail", failAcks},
	{"leases expire", func(r *rehearsal, random *rand.Rand) func() {
		heal := r.refuse(pubsubtest.ModifyAckDeadline, random)
		r.ExpireLeases()
		return func() {
			r.ExpireLeases()
			heal()
		}
	}},

	{"topic deleted", func(r *rehearsal, _ *rand.Rand) func() {
		r.endBy(r.Topic(outTopic), func() { r.must(r.DeleteTopic(outTopic)) }, r.createOutput)
		return nil
	}},
	{"subscription deleted", func(r *rehearsal, _ *rand.Rand) func() {
		r.endBy(r.Subscription(inSubscription), func() {
			r.requireNoEarlyAck()
			if in := r.input(); in.Redelivered+in.Nacked+in.Expired > 0 || in.StreamsOpened > 1 {
				r.redeliveryDeleted = true
			}
			r.must(r.DeleteSubscription(inSubscription))
		}, func() {
			// Its backlog went with it, by no fault of the job's.
			clear(r.poison)
			r.createInput()
			r.collect()
			r.publish(r.missing())
		})
		return nil
	}},
	{"permission revoked", func(r *rehearsal, random *rand.Rand) func() {
		resource := pick(random, r.Topic(outTopic), r.Subscription(inSubscription))
		endStreams := resource != r.Topic(outTopic) && random.IntN(2) == 0
		var denial pubsubtest.Fault
		r.endBy(resource, func() {
			denial = r.Refuse(pubsubtest.AnyMethod, codes.PermissionDenied, pubsubtest.On(resource))
			if endStreams {
				r.EndStreams(codes.PermissionDenied)
			}
		}, func() { denial.Heal() })
		return nil
	}},

	sigterm,
	sigkill,
}

var (
	sigterm = fault{"SIGTERM", func(r *rehearsal, random *rand.Rand) func() {
		r.interrupt(random, r.terminate)
		return nil
	}}
	sigkill = fault{"SIGKILL", func(r *rehearsal, random *rand.Rand) func() {
		r.interrupt(random, func() { r.process.Kill() })
		return nil
	}}
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// refuse answers calls with each retryable code in turn, and half of the time
// goes on with the last until it is healed.
func (r *rehearsal) refuse(method pubsubtest.Method, random *rand.Rand) (heal func()) {
	var heals []func()
	endless := random.IntN(2) == 0
	for i, at := range random.Perm(len(retryable)) {
		scopes := []pubsubtest.Scope{pubsubtest.Times(1)}
		if endless && i == len(retryable)-1 {
			scopes = nil
		}
		heals = append(heals, r.tallied(fmt.Sprint(shortName(method), " refused with ", retryable[at]), r.Refuse(method, retryable[at], scopes...)))
	}
	return func() {
		for _, heal := range heals {
			heal()
		}
	}
}

func shortName(method pubsubtest.Method) string {
	return map[pubsubtest.Method]string{
		pubsubtest.Publish: "publish", pubsubtest.StreamingPull: "stream", pubsubtest.Acknowledge: "ack", pubsubtest.ModifyAckDeadline: "extension",
	}[method]
}

func failAcks(r *rehearsal, random *rand.Rand) (heal func()) {
	switch way := random.IntN(3); {
	case r.exactlyOnce && way > 0:
		failure := pick(random, broker.TransientAckFailure, broker.InvalidAckID)
		heal := r.tallied("ack ID failed", broker.At(r.Addr()).FailAckIDs(broker.AnyMethod, inSubscription, failure, 1+random.IntN(200)))
		return func() {
			heal()
			if failure == broker.InvalidAckID {
				r.ExpireLeases() // An ID is invalid because its lease has ended.
			}
		}
	case way == 0:
		return r.refuse(pubsubtest.Acknowledge, random)
	case way == 1:
		return r.tallied("hung ack", r.Hang(pubsubtest.Acknowledge))
	default:
		return r.tallied("lost ack reply", r.DropReply(pubsubtest.Acknowledge))
	}
}

// interrupt ends the process, and one time in three its successor too, while that is starting.
func (r *rehearsal) interrupt(random *rand.Rand, end func()) {
	end()
	r.replace()
	if random.IntN(3) == 0 {
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond) //nolint:forbidigo // The seed picks the moment of the signal.
		end()
		r.replace()
	}
}
