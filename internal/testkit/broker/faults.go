package broker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
)

// Rule says which calls a fault hits, and what it does to them. A stream is hit
// as it opens: follow with [Front.EndStreams] to hit those that are open.
type Rule struct {
	Method   Method // AnyMethod for all.
	Resource string // A full or short name; "" for all.
	Times    int    // The number of calls to hit; 0 for all until healed.
	// Holding narrows the rule to publishes with a message that it accepts.
	Holding func(connector.Message) bool

	// Before the work is done, in this order:
	Delay  time.Duration
	Hang   bool       // Until healed, when the call goes on.
	Refuse codes.Code // The work is not done.

	// After the work is done, in this order:
	HangReply bool // Until healed, when the reply is sent.
	DropReply bool // The caller gets Unavailable.

	onlyAdministrative bool
}

// Fault is a fault in force.
type Fault struct {
	hits atomic.Int64
	undo func()
}

func newFault(undo func()) *Fault { return &Fault{undo: sync.OnceFunc(undo)} }

// Heal ends the fault, and lets go the calls that it holds. It may be called twice.
func (f *Fault) Heal() { f.undo() }

// Hits counts the calls, or the ack IDs, that the fault has hit.
func (f *Fault) Hits() int { return int(f.hits.Load()) }

// hit counts a hit, unless times is set and used up. Callers hold a lock.
func (f *Fault) hit(times int) bool {
	if times > 0 && f.Hits() >= times {
		return false
	}
	f.hits.Add(1)
	return true
}

type rule struct {
	Rule
	fault  *Fault
	healed chan struct{}
}

// Inject puts a fault in force. Faults that hit the same call add up, oldest
// first; none is used up by a call that an older one refuses.
func (f *Front) Inject(spec Rule) *Fault {
	r := &rule{Rule: spec, healed: make(chan struct{})}
	r.fault = newFault(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		// Calls read the list outside the lock, so it is never changed in place.
		f.rules = slices.DeleteFunc(slices.Clone(f.rules), func(other *rule) bool { return other == r })
		close(r.healed)
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rules = append(f.rules, r)
	return r.fault
}

// LeastRoles answers PermissionDenied to every call that the roles
// pubsub.publisher and pubsub.subscriber do not allow.
func (f *Front) LeastRoles() *Fault {
	return f.Inject(Rule{Refuse: codes.PermissionDenied, onlyAdministrative: true})
}

type rules []*rule

// admit counts a call, and returns the rules that hit it.
func (f *Front) admit(method Method, resource string, request []byte) rules {
	f.mu.Lock()
	f.calls[method]++
	inForce := f.rules
	f.mu.Unlock()

	var hit rules
	for _, r := range inForce {
		if !r.matches(method, resource, request) {
			continue
		}
		f.mu.Lock()
		counted := r.fault.hit(r.Times)
		f.mu.Unlock()
		if !counted {
			continue
		}
		hit = append(hit, r)
		if r.Refuse != codes.OK {
			break
		}
	}
	return hit
}

func (r *rule) matches(method Method, resource string, request []byte) bool {
	switch {
	case r.Method != AnyMethod && r.Method != method,
		r.onlyAdministrative && !method.administrative(),
		!names(r.Resource, resource):
		return false
	case r.Holding == nil:
		return true
	}
	return method == Publish && slices.ContainsFunc(messagesOf(resource, request), r.Holding)
}

func (rs rules) before(ctx context.Context) error {
	for _, r := range rs {
		if r.Delay > 0 {
			if err := r.hold(ctx, time.After(r.Delay)); err != nil {
				return err
			}
		}
		if r.Hang {
			if err := r.hold(ctx, nil); err != nil {
				return err
			}
		}
		if r.Refuse != codes.OK {
			return status.Error(r.Refuse, "injected fault: the call was refused")
		}
	}
	return nil
}

func (rs rules) after(ctx context.Context) error {
	for _, r := range rs {
		if r.HangReply {
			if err := r.hold(ctx, nil); err != nil {
				return err
			}
		}
		if r.DropReply {
			return status.Error(codes.Unavailable, "injected fault: the reply was lost")
		}
	}
	return nil
}

func (r *rule) hold(ctx context.Context, until <-chan time.Time) error {
	select {
	case <-until:
	case <-r.healed:
	case <-ctx.Done():
	}
	return status.FromContextError(ctx.Err()).Err()
}
