package publisher

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/health"
)

// maxPatience is how long calls may hang or fail before that is an outage. One
// failed call among many is not.
const maxPatience = 3 * time.Second

// watchdog tells a [health.Link] whether calls are being answered.
type watchdog struct {
	link     *health.Link
	patience time.Duration
	carrying func() time.Duration // Time that does not count toward patience.
	answered atomic.Bool

	mu      sync.Mutex
	calls   int
	answers uint64
	cause   error       // Of the latest call, if it was not answered.
	timer   *time.Timer // Set from a call's start to the next answer.
}

// everAnswered reports whether the endpoint has answered anyone in this process.
func (h *watchdog) everAnswered() bool { return h.answered.Load() || h.link.EverAnswered() }

// begin records the start of a call. Give its result to end.
func (h *watchdog) begin() (mark uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls++
	if h.timer == nil {
		h.watch()
	}
	return h.answers
}

// end records how a call ended, and reports whether nothing was answered meanwhile.
func (h *watchdog) end(mark uint64, err error) (silent bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls--
	if !isAnswer(err) {
		h.cause = err
		return h.answers == mark
	}
	h.answers++
	h.cause = nil
	h.answered.Store(true)
	h.link.Up()
	h.unwatch()
	if h.calls > 0 {
		h.watch()
	}
	return false
}

// isAnswer reports whether err, which may be nil, shows that the service
// answered. Unauthenticated does not: gRPC gives it by itself when it cannot
// fetch a token.
func isAnswer(err error) bool {
	return errs.IsPermanent(err) || !errs.Retryable(err) && status.Code(err) != codes.Unauthenticated
}

func (h *watchdog) watch() {
	mark, began, carriedBefore := h.answers, time.Now(), h.carrying()
	h.timer = time.AfterFunc(h.patience, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		switch left := h.patience - time.Since(began) + h.carrying() - carriedBefore; {
		case h.answers != mark || h.timer == nil:
		case left > 0:
			h.timer.Reset(left)
		case h.cause == nil || status.Code(h.cause) == codes.Canceled: // A call is cancelled by our own redial, which says nothing of the service.
			h.link.Down(fmt.Errorf("no answer for %v", h.patience))
		default:
			s := status.Convert(h.cause)
			h.link.Down(fmt.Errorf("%v: %q", s.Code(), s.Message()))
		}
	})
}

func (h *watchdog) unwatch() {
	if h.timer != nil {
		h.timer.Stop()
		h.timer = nil
	}
}

func (h *watchdog) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unwatch()
	h.link.Close()
}
