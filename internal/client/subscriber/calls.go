package subscriber

import (
	"context"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/logs"
)

const (
	maxIDsPerCall = 1000
	// maxIDBytesPerCall leaves room in the service's 512 KiB for the rest of the request.
	maxIDBytesPerCall = 500 << 10
	// callsInFlight is the limit for each kind of call on its own, so that acks
	// that hang cannot keep extensions waiting.
	callsInFlight = 8
	callTimeout   = 10 * time.Second
	// ackPatience is how long Google's client retries an exactly-once ack.
	ackPatience = 10 * time.Minute
)

// verb is what becomes of a lease. The first three are calls to the service.
type verb int

const (
	ack verb = iota
	nack
	extend
	expire
)

type call struct {
	verb      verb
	ackIDs    []string
	extension time.Duration
	// inOrder makes the call wait for the earlier calls that have it set. An
	// ordered subscription drops an ack that overtakes that of an earlier
	// message.
	inOrder bool
	// wire is the messages' encoded size, and received when the oldest came. Both
	// are zero unless the call settles leases.
	wire     int
	received time.Time
	// answered, if set, is called once every ID has its answer or is given up.
	answered func()
}

// caller makes a subscriber's unary calls, each on a goroutine of its own.
// Acks are not sent on the stream, where nothing would say that they arrived.
type caller struct {
	s           *Subscriber
	turns       [extend + 1]chan struct{}
	rejectedLog sync.Once
	uplink      uplink

	mu sync.Mutex
	// settling is the acks and nacks under way, and settled is closed when
	// there are none.
	settling    load
	settled     chan struct{}
	lastInOrder chan struct{}
	everSettled bool

	// outageMu is separate from mu because a link logs, and keeping the leases
	// must not wait for a log.
	outageMu sync.Mutex
	// outage is open while some calls are being retried.
	outage   *health.Link
	retrying int
}

func newCaller(s *Subscriber) *caller {
	c := &caller{s: s, settled: make(chan struct{})}
	close(c.settled)
	for v := range c.turns {
		c.turns[v] = make(chan struct{}, callsInFlight)
	}
	return c
}

// send does not block, and may be called with the subscriber's lock held.
func (c *caller) send(all call) {
	var parts sync.WaitGroup
	if all.answered != nil {
		c.begin(load{messages: 1}, false) // So that Close also waits for the calls that answered sends.
		defer func() {
			go func() {
				defer c.finish(load{messages: 1})
				parts.Wait()
				all.answered()
			}()
		}()
	}
	for len(all.ackIDs) > 0 {
		n, size := 0, 0
		for n < min(len(all.ackIDs), maxIDsPerCall) && (n == 0 || size+len(all.ackIDs[n]) <= maxIDBytesPerCall) {
			size += len(all.ackIDs[n]) + 4
			n++
		}
		part := all
		part.ackIDs, part.wire = all.ackIDs[:n:n], all.wire*n/len(all.ackIDs)
		all.ackIDs, all.wire = all.ackIDs[n:], all.wire-part.wire
		c.uplink.idBytes.Add(int64(size))
		if part.verb == extend {
			go c.complete(part, size, func() {})
			continue
		}
		weight := load{messages: n, wire: part.wire}
		previous, done := c.begin(weight, part.inOrder)
		parts.Go(func() {
			defer c.finish(weight)
			if previous != nil {
				<-previous
			}
			c.complete(part, size, sync.OnceFunc(func() { close(done) }))
		})
	}
}

// begin counts an ack or nack as under way. previous, if not nil, is closed
// when this call may go, and the caller closes done to let the next one go.
func (c *caller) begin(weight load, inOrder bool) (previous, done chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.settling.messages == 0 {
		c.settled = make(chan struct{})
	}
	c.settling.add(weight)
	c.everSettled = true
	if done = make(chan struct{}); inOrder {
		previous, c.lastInOrder = c.lastInOrder, done
	}
	return previous, done
}

func (c *caller) finish(weight load) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.settling.sub(weight); c.settling.messages == 0 {
		close(c.settled)
	}
}

// hasSettled reports whether any ack or nack was ever begun.
func (c *caller) hasSettled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.everSettled
}

// pending returns the acks and nacks under way, and a channel that is closed
// once there are none.
func (c *caller) pending() (load, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.settling, c.settled
}

// complete makes one call, and repeats it for the IDs that may yet succeed. It
// calls letNext when the next call in order may go.
func (c *caller) complete(req call, idBytes int, letNext func()) {
	defer c.uplink.idBytes.Add(-int64(idBytes))
	defer letNext()
	patience := ackPatience
	if req.verb == extend {
		patience = req.extension + c.uplink.queue() // By then the next extension has been sent.
		defer time.AfterFunc(slowExtension, c.uplink.noteSlowExtension).Stop()
	}
	ctx, cancel := context.WithTimeout(c.s.life, patience)
	defer cancel()
	backoff := gax.Backoff{Initial: 100 * time.Millisecond, Max: 2 * time.Second}
	sent := time.Now()
	for retrying := false; ; retrying = true {
		err := c.attempt(ctx, req)
		again, rejected := sortOut(req.ackIDs, err)
		c.count(req, len(req.ackIDs)-len(again)-rejected, rejected)
		c.endSpans(req, again, sent, err)
		if rejected > 0 {
			c.reject(req.verb, err)
		}
		if req.ackIDs = again; len(again) == 0 {
			return
		}
		if len(perIDResults(err)) > 0 {
			letNext() // An exactly-once subscription refuses an ack that overtakes, so other keys need not wait.
		}
		if !retrying {
			defer c.retry(req.verb, err)()
		}
		if gax.Sleep(ctx, backoff.Pause()) != nil {
			c.count(req, 0, len(again))
			c.endSpans(req, nil, sent, err)
			return
		}
	}
}

func (c *caller) attempt(ctx context.Context, req call) (err error) {
	select {
	case c.turns[req.verb] <- struct{}{}:
		defer func() { <-c.turns[req.verb] }()
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout+c.uplink.queue())
	defer cancel()
	subscription := c.s.config.Subscription
	if req.verb == ack {
		_, err = c.s.client.Acknowledge(ctx, &pubsubpb.AcknowledgeRequest{Subscription: subscription, AckIds: req.ackIDs}, withCallCodec)
	} else {
		_, err = c.s.client.ModifyAckDeadline(ctx, &pubsubpb.ModifyAckDeadlineRequest{
			Subscription: subscription, AckIds: req.ackIDs, AckDeadlineSeconds: int32(req.extension / time.Second),
		}, withCallCodec)
	}
	if status.Code(err) == codes.DeadlineExceeded && c.s.life.Err() == nil && c.s.unwatched() {
		c.s.conn.Redial()
	}
	if c.s.notYetKnown(err) {
		return status.Error(codes.Unavailable, "the subscription has just been created")
	}
	return err
}

// sortOut returns the IDs to try again after err, and how many failed for good.
// An exactly-once subscription names the IDs that failed; the others succeeded,
// unless the call as a whole did not.
func sortOut(ackIDs []string, err error) (again []string, rejected int) {
	if err == nil {
		return nil, 0
	}
	results := perIDResults(err)
	for _, id := range ackIDs {
		result, named := results[id]
		switch {
		case named && strings.HasPrefix(result, "TRANSIENT_"), !named && mayPass(err):
			again = append(again, id)
		case named || len(results) == 0:
			rejected++
		}
	}
	return again, rejected
}

// perIDResults returns the result for each ack ID that an exactly-once error
// names. It knows them by their prefixes, since other errors carry metadata
// too.
func perIDResults(err error) map[string]string {
	results := map[string]string{}
	for _, detail := range status.Convert(err).Details() {
		info, _ := detail.(*errdetails.ErrorInfo)
		for id, result := range info.GetMetadata() {
			if strings.HasPrefix(result, "TRANSIENT_") || strings.HasPrefix(result, "PERMANENT_") {
				results[id] = result
			}
		}
	}
	return results
}

// mayPass reports whether err may pass by itself: a retryable code, or
// Unauthenticated. gRPC also gives that when no token could be fetched, as in
// an outage or in a new pod's first seconds.
func mayPass(err error) bool {
	return errs.Retryable(err) || status.Code(err) == codes.Unauthenticated
}

func (c *caller) count(req call, done, failed int) {
	m := c.s.metrics
	switch req.verb {
	case ack:
		m.Acked.Add(float64(done))
		if m.AckFailures.Add(float64(failed)); failed > 0 {
			c.s.lost.Store(true)
		}
		if done > 0 && !req.received.IsZero() {
			m.AckLatency.Observe(time.Since(req.received).Seconds())
		}
	case nack:
		m.Nacked.Add(float64(done))
		m.Expired.Add(float64(failed))
	}
}

// reject handles a call that has failed for good. A stale ack ID only costs a
// duplicate, and is logged. Any other error fails the subscriber.
func (c *caller) reject(v verb, err error) {
	switch {
	case status.Code(err) != codes.InvalidArgument && len(perIDResults(err)) == 0:
		c.s.fail(errs.Explain(err, c.s.config.Subscription, c.s.config.Connection))
	case v == ack:
		c.rejectedLog.Do(func() {
			logs.Warn("the service refused acks, as it does after a lease has run out; those messages may come again",
				"subscription", c.s.config.Subscription, "error", status.Convert(err).Message())
		})
	}
}

// retry marks the service as unreachable if a call is still being retried after
// a while. The result must be called when the call has ended.
func (c *caller) retry(v verb, cause error) (ended func()) {
	what := [...]string{ack: "acknowledging", nack: "handing back", extend: "extending leases"}[v]
	c.outageMu.Lock()
	defer c.outageMu.Unlock()
	c.retrying++
	over := false
	timer := time.AfterFunc(time.Second, func() {
		c.outageMu.Lock()
		defer c.outageMu.Unlock()
		if !over && c.outage == nil {
			c.outage = c.s.newLink()
			c.outage.Down(status.Errorf(status.Code(cause), "%s: %s", what, status.Convert(cause).Message()))
		}
	})
	return func() {
		timer.Stop()
		c.outageMu.Lock()
		defer c.outageMu.Unlock()
		over = true
		if c.retrying--; c.retrying == 0 && c.outage != nil {
			if c.s.life.Err() == nil {
				c.outage.Up()
			}
			c.outage.Close()
			c.outage = nil
		}
	}
}
