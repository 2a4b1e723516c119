package broker

import (
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// AckFailure is what an exactly-once subscription says of one ack ID.
type AckFailure string

// Clients retry an ID whose failure starts with "TRANSIENT_".
const (
	InvalidAckID        AckFailure = "PERMANENT_FAILURE_INVALID_ACK_ID"
	TransientAckFailure AckFailure = "TRANSIENT_FAILURE_ACK_ID"
	unorderedAckID      AckFailure = "TRANSIENT_FAILURE_UNORDERED_ACK_ID"
)

// ackFailures holds the failures of one request, by ack ID.
type ackFailures map[string]AckFailure

// err reports the failures in an ErrorInfo. IDs that it leaves out succeeded.
func (f ackFailures) err() error {
	if len(f) == 0 {
		return nil
	}
	info := &errdetails.ErrorInfo{Reason: "EXACTLY_ONCE_ACKID_FAILURE", Domain: "pubsub.googleapis.com", Metadata: map[string]string{}}
	for ackID, failure := range f {
		info.Metadata[ackID] = string(failure)
	}
	detailed, err := status.New(codes.InvalidArgument, "some ack IDs failed: see the error's details").WithDetails(info)
	if err != nil {
		return err
	}
	return detailed.Err()
}

// among picks the IDs that ended in failure, or that succeeded if it is "".
func (f ackFailures) among(ackIDs []string, failure AckFailure) (picked []string) {
	for _, ackID := range ackIDs {
		if f[ackID] == failure {
			picked = append(picked, ackID)
		}
	}
	return picked
}

type ackFault struct {
	*Fault
	method       Method
	subscription string
	failure      AckFailure
	times        int
}

// FailAckIDs fails the next times ack IDs, or all if it is 0, that method brings
// to an exactly-once subscription. Their leases run on. Method may be
// AnyMethod, and subscription may be "" for all.
func (b *Broker) FailAckIDs(method Method, subscription string, failure AckFailure, times int) *Fault {
	f := &ackFault{method: method, subscription: subscription, failure: failure, times: times}
	f.Fault = newFault(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.ackFaults = without(b.ackFaults, f)
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ackFaults = append(b.ackFaults, f)
	return f.Fault
}

func (b *Broker) injectedAckFailure(method Method, subscription string) AckFailure {
	for _, f := range b.ackFaults {
		if (f.method == AnyMethod || f.method == method) && names(f.subscription, subscription) && f.hit(f.times) {
			return f.failure
		}
	}
	return ""
}

// recentSet remembers at least the last recentSetSize IDs, and at most twice that.
type recentSet struct{ newer, older map[uint64]bool }

const recentSetSize = 100_000

func (r *recentSet) add(id uint64) {
	if r.newer == nil || len(r.newer) == recentSetSize {
		r.newer, r.older = map[uint64]bool{}, r.newer
	}
	r.newer[id] = true
}

func (r *recentSet) has(id uint64) bool { return r.newer[id] || r.older[id] }
