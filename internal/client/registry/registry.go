// Package registry fetches schemas from Pub/Sub: the revision that a message
// names, and the one that a topic wants. It keeps them, and rides out outages.
package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/googleapis/gax-go/v2"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/schema"
	jobstatus "github.com/beampubsub/beampubsub/internal/status"
)

const (
	// DefaultPatience is how long a fetch is retried, as a publish is by default.
	DefaultPatience = 2 * time.Minute

	// firstTimeout is that of a first attempt. It doubles, for a slow link.
	firstTimeout = 10 * time.Second

	// shareTime is how long an answer about a schema serves all the topics that have it.
	shareTime = time.Second

	// spreadTime is how long a new schema or revision may still be reported missing.
	spreadTime = 3 * time.Second
)

var errClosed = errors.New("the schema client is closed")

// Client fetches schemas over a connection of its own. It is safe for
// concurrent use, and callers that want the same thing share one call.
type Client struct {
	connection connector.Connection
	patience   time.Duration
	conn       *dial.Conn

	// alive ends the fetches, which belong to no one caller.
	alive   context.Context
	end     context.CancelFunc
	flights singleflight.Group
	cache   schema.Cache

	warnedOfList atomic.Bool
	topicCount   atomic.Int64

	mu      sync.Mutex
	running sync.WaitGroup
	topics  map[string]*Writing
	recent  map[string]recentAnswer
}

// Open prepares a client, without waiting for the server. A fetch fails once it
// has been retried for patience. The extra options let tests dial in memory.
func Open(c connector.Connection, patience time.Duration, extra ...grpc.DialOption) (*Client, error) {
	conn, err := dial.Open(c, extra...)
	if err != nil {
		return nil, err
	}
	client := &Client{connection: c, patience: patience, conn: conn, recent: map[string]recentAnswer{}}
	client.alive, client.end = context.WithCancel(context.Background())
	return client, nil
}

// Close cancels the fetches, and waits for them to end. Their callers get the errors.
func (c *Client) Close(ctx context.Context) error {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	ended := make(chan struct{})
	go func() {
		c.running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Release closes the connection.
func (c *Client) Release() {
	c.end()
	_ = c.conn.Close() // Close fails only if the connection is closed already.
}

// start runs fetch, unless one with the same key is under way.
func start[T any](c *Client, key string, fetch func() (T, error)) <-chan singleflight.Result {
	return c.flights.DoChan(key, func() (any, error) {
		c.mu.Lock()
		closed := c.alive.Err() != nil
		if !closed {
			c.running.Add(1)
			defer c.running.Done()
		}
		c.mu.Unlock()
		if closed {
			return nil, errClosed
		}
		return fetch()
	})
}

// await is start, and the wait for the result.
func await[T any](ctx context.Context, c *Client, key string, fetch func() (T, error)) (none T, err error) {
	select {
	case result := <-start(c, key, fetch):
		if result.Err != nil {
			return none, result.Err
		}
		return result.Val.(T), nil
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

type recentAnswer struct {
	value any
	at    time.Time
}

// shared is like await, but reuses an answer that is less than shareTime old.
func shared[T any](c *Client, key string, fetch func() (T, error)) (T, error) {
	c.mu.Lock()
	maps.DeleteFunc(c.recent, func(_ string, a recentAnswer) bool { return time.Since(a.at) >= shareTime })
	answer, ok := c.recent[key]
	c.mu.Unlock()
	if ok {
		return answer.value.(T), nil
	}
	value, err := await(c.alive, c, key, fetch)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.recent[key] = recentAnswer{value, time.Now()}
	}
	return value, err
}

// call retries try while the failure may pass. It retries a NotFound too, for
// the time awaitCreation. It returns the last failure as it came.
func (c *Client) call(resource string, awaitCreation time.Duration, try func(context.Context) error) error {
	patient, cancel := context.WithTimeout(c.alive, c.patience)
	defer cancel()
	var retrying jobstatus.Flag
	defer retrying.Lower()
	began, timeout, warned := time.Now(), firstTimeout, false
	pauses := gax.Backoff{Initial: 100 * time.Millisecond, Max: 5 * time.Second}
	for {
		attempt, cancel := context.WithTimeout(patient, timeout)
		err := try(attempt)
		cancel()
		switch code := status.Code(err); {
		case err == nil:
			return nil
		case c.alive.Err() != nil:
			return errClosed
		case code == codes.NotFound && time.Since(began) < awaitCreation:
		case !errs.Retryable(err) && code != codes.Unauthenticated:
			return err
		default:
			if code == codes.DeadlineExceeded {
				timeout *= 2
				c.conn.Redial()
			}
			if !warned && time.Since(began) >= time.Second {
				warned = true
				retrying.Raise(jobstatus.Problem{Kind: jobstatus.Unreachable, Since: began, What: fmt.Sprintf("The schema %s cannot be fetched, so its messages wait: %s", resource, jobstatus.Quote(err))})
				logs.Warn("cannot fetch a schema; its messages wait while this is retried", "resource", resource, "error", err.Error())
			}
		}
		if gax.Sleep(patient, pauses.Pause()) != nil {
			return err
		}
	}
}

// explain turns the failure of a call into one line. It is Permanent if the fault
// lies in the set-up.
func (c *Client) explain(err error, resource, permission string) error {
	s := status.Convert(err)
	switch at := errs.Address(c.connection); s.Code() {
	case codes.PermissionDenied:
		return errs.Permanent(fmt.Errorf("no permission %s on %s (%q): grant the account roles/pubsub.viewer on it", permission, resource, s.Message()))
	case codes.NotFound:
		return errs.Permanent(fmt.Errorf("%s does not exist at %s: it may have been deleted", resource, at))
	case codes.InvalidArgument, codes.FailedPrecondition, codes.Unimplemented:
		return errs.Permanent(fmt.Errorf("%s will not describe %s (%v: %q)", at, resource, s.Code(), s.Message()))
	default:
		return fmt.Errorf("cannot fetch %s from %s: %v: %q", resource, at, s.Code(), s.Message())
	}
}
