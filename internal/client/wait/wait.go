// Package wait holds back a job's start until the service answers and the job's
// topics and subscriptions exist, as when everything is started at once.
package wait

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// lookTimeout ends a look that hangs, so that the next can use a new connection.
const lookTimeout = 10 * time.Second

// A Resource is a topic or a subscription that a job uses.
type Resource struct {
	Connection connector.Connection
	// Name is a full name.
	Name string
	// CreatedByJob says that the job creates the resource if it is missing, for
	// which the topics in CreatedFrom must exist.
	CreatedByJob bool
	CreatedFrom  []string

	DialOptions []grpc.DialOption
}

// For waits up to limit for all the resources, and then returns a permanent
// error that says what is still missing. It returns nil at once if limit is zero,
// and when ctx ends: the job then finds that it has been stopped.
func For(ctx context.Context, limit time.Duration, resources []Resource) error {
	if limit <= 0 {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer health.BeginRun()()
	all, waiting := errgroup.WithContext(limited)
	for _, r := range resources {
		all.Go(func() error { return r.await(waiting) })
	}
	err := all.Wait()
	switch {
	case err == nil || ctx.Err() != nil:
		return nil
	case limited.Err() != nil:
		return errs.Permanent(fmt.Errorf("waited %v (pipelines.Wait): %w", limit, err))
	}
	return err
}

// await returns nil once r is there, or else what was last wrong with it.
func (r Resource) await(ctx context.Context) error {
	kind := health.SourceLink
	if isTopic(r.Name) {
		kind = health.SinkLink
	}
	link := health.NewLink(kind, r.Name, r.Connection)
	defer link.Close()
	link.Awaited()

	conn, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer func() { go conn.Close() }() // Close blocks if the peer has stopped reading.

	var missing error
	for backoff := (gax.Backoff{Initial: 100 * time.Millisecond, Max: time.Second}); ; {
		err := r.look(ctx, conn)
		if err == nil {
			link.Up()
			if missing != nil {
				health.MarkFresh(r.Name, r.Connection)
			}
			return nil
		}
		if missing == nil && ctx.Err() == nil {
			logs.Info("waiting for the "+string(kind), string(kind), r.Name, "reason", err.Error())
		}
		// A look that the limit cut short says less than the one before it.
		if deadline, _ := ctx.Deadline(); missing == nil || ctx.Err() == nil && time.Now().Before(deadline) {
			missing = err
		}
		if gax.Sleep(ctx, backoff.Pause()) != nil {
			return missing
		}
	}
}

// connect waits for a credentials file that is not there yet.
func (r Resource) connect(ctx context.Context) (*dial.Conn, error) {
	for {
		conn, err := dial.Open(r.Connection, r.DialOptions...)
		if !errors.Is(err, fs.ErrNotExist) || gax.Sleep(ctx, time.Second/4) != nil {
			return conn, err
		}
	}
}

// look returns nil if the job could start with r now.
func (r Resource) look(ctx context.Context, conn *dial.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	name := r.Name
	err := find(ctx, conn, name)
	if r.CreatedByJob && isAbsent(err) {
		err = nil
		for _, name = range r.CreatedFrom {
			// An account that creates subscriptions may not be allowed to look at topics.
			if err = find(ctx, conn, name); status.Code(err) == codes.PermissionDenied {
				err = nil
			}
			if err != nil {
				break
			}
		}
	}
	switch code := status.Code(err); {
	case err == nil:
		return nil
	case isAbsent(err), code == codes.Unauthenticated:
		return errs.Explain(err, name, r.Connection)
	case code == codes.DeadlineExceeded:
		go conn.Redial()
	}
	return errs.NoAnswer(err, name, r.Connection)
}

// isAbsent includes PermissionDenied, which the service can give for a name that
// does not exist yet, and gives until a new grant has spread.
func isAbsent(err error) bool {
	return status.Code(err) == codes.NotFound || status.Code(err) == codes.PermissionDenied
}

func isTopic(name string) bool { return strings.Contains(name, "/topics/") }

// find returns nil if the resource exists. If the account may not look it up,
// as the publisher and subscriber roles may not, find makes an empty call that
// those roles allow. That changes nothing, and a resource that exists refuses
// it as invalid.
func find(ctx context.Context, conn *dial.Conn, name string) (err error) {
	topics, subscriptions := pubsubpb.NewPublisherClient(conn), pubsubpb.NewSubscriberClient(conn)
	if isTopic(name) {
		ctx = dial.Routed(ctx, "topic", name)
		if _, err = topics.GetTopic(ctx, &pubsubpb.GetTopicRequest{Topic: name}); cannotLookUp(err) {
			_, err = topics.Publish(ctx, &pubsubpb.PublishRequest{Topic: name})
		}
	} else {
		ctx = dial.Routed(ctx, "subscription", name)
		if _, err = subscriptions.GetSubscription(ctx, &pubsubpb.GetSubscriptionRequest{Subscription: name}); cannotLookUp(err) {
			_, err = subscriptions.ModifyAckDeadline(ctx, &pubsubpb.ModifyAckDeadlineRequest{Subscription: name})
		}
	}
	// Any other refusal is one that waiting will not mend, and the job reports it.
	if isAbsent(err) || errs.Retryable(err) || status.Code(err) == codes.Unauthenticated {
		return err
	}
	return nil
}

// cannotLookUp includes ResourceExhausted, since look-ups have a small quota.
func cannotLookUp(err error) bool {
	code := status.Code(err)
	return code == codes.PermissionDenied || code == codes.ResourceExhausted || code == codes.Unimplemented
}
