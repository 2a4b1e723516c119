// Package publisher joins an accumulator to Pub/Sub: it makes the calls, sorts
// their errors, and notices when the service has gone silent.
package publisher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// The defaults, whose reasons are in docs/sink.md.
const (
	DefaultBatchBytes      = 1_000_000
	DefaultLinger          = time.Millisecond
	DefaultBudget          = 32 << 20
	DefaultDeliveryTimeout = 2 * time.Minute
	DefaultMaxRefusals     = 100

	// Off turns off Linger or MaxRefusals, whose zero means the default.
	Off = -1

	maxInFlight = 256

	// minGzipBytes is where gzip begins to save more than its own framing.
	minGzipBytes = 256
)

// Config is a publisher's settings, as [accumulator.Config] describes them.
// What is zero takes its default.
type Config struct {
	// Connection has been through dial.Resolve.
	Connection connector.Connection
	Topic      string

	BatchMessages   int
	BatchBytes      int
	Linger          time.Duration
	Budget          int
	DeliveryTimeout time.Duration
	MaxRefusals     int

	CreateTopics bool
	Gzip         bool
}

// Resource names what the publisher writes to, for logs and incidents.
func (c Config) Resource() string { return cmp.Or(c.Topic, accumulator.NoTopic) }

// Publisher is an accumulator with a connection. It must be ended with Release.
type Publisher struct {
	*accumulator.Accumulator

	config Config
	conn   *dial.Conn
	health *health
	// contacting is held by the one call that looks for a first answer.
	contacting chan struct{}
	contactBy  time.Time
}

// Open returns a publisher without waiting for the service.
func Open(c Config, options ...grpc.DialOption) (*Publisher, error) {
	conn, err := dial.Open(c.Connection, options...)
	if err != nil {
		return nil, err
	}
	c.DeliveryTimeout = cmp.Or(c.DeliveryTimeout, DefaultDeliveryTimeout)
	link := metrics.NewLink(metrics.SinkLink, c.Resource(), c.Connection)
	p := &Publisher{config: c, conn: conn, health: newHealth(link, c.DeliveryTimeout), contacting: make(chan struct{}, 1)}
	p.Accumulator = accumulator.New(accumulator.Config{
		Topic:           c.Topic,
		BatchMessages:   cmp.Or(c.BatchMessages, limits.RequestMessages),
		BatchBytes:      cmp.Or(c.BatchBytes, DefaultBatchBytes),
		Linger:          max(0, cmp.Or(c.Linger, DefaultLinger)),
		MaxInFlight:     maxInFlight,
		Budget:          cmp.Or(c.Budget, DefaultBudget),
		DeliveryTimeout: c.DeliveryTimeout,
		MaxRefusals:     max(0, cmp.Or(c.MaxRefusals, DefaultMaxRefusals)),
		Send:            p.send,
		Expired:         p.expired,
	})
	return p, nil
}

// Release aborts what is left and closes the connection, which can block for
// seconds if the peer has stopped reading.
func (p *Publisher) Release() {
	p.Abort()
	p.health.close()
	_ = p.conn.Close() // It fails only if it was closed before.
}

func (p *Publisher) send(ctx context.Context, request accumulator.Request) accumulator.Reply {
	if !p.health.everAnswered() {
		if err := p.contact(ctx, request.Topic); errs.IsPermanent(err) {
			return accumulator.Reply{Verdict: accumulator.Fatal, Err: err}
		}
	}

	began := p.health.begin()
	ids, err := p.publish(ctx, request)
	if status.Code(err) == codes.NotFound && p.config.CreateTopics {
		if err = p.create(ctx, request.Topic); err == nil {
			// A new topic may take a moment to be known everywhere.
			err = status.Error(codes.Unavailable, "the topic has just been created")
		}
	}
	silent := p.health.end(began, err)

	switch {
	case err == nil:
		return accumulator.Reply{Verdict: accumulator.Accepted, IDs: ids}
	case errs.IsPermanent(err):
		return accumulator.Reply{Verdict: accumulator.Fatal, Err: err}
	case status.Code(err) == codes.InvalidArgument:
		return accumulator.Reply{Verdict: accumulator.Refused, Err: fmt.Errorf("the service said %q", status.Convert(err).Message())}
	case !errs.Retryable(err):
		return accumulator.Reply{Verdict: accumulator.Fatal, Err: errs.Explain(err, request.Topic, p.config.Connection)}
	}
	if deadline, _ := ctx.Deadline(); silent && !time.Now().Before(deadline) {
		p.conn.Redial()
	}
	return accumulator.Reply{Verdict: accumulator.Retry, Err: err}
}

func (p *Publisher) publish(ctx context.Context, request accumulator.Request) ([]string, error) {
	options := []grpc.CallOption{grpc.ForceCodecV2(codec{})}
	if p.config.Gzip && request.Bytes >= minGzipBytes {
		options = append(options, grpc.UseCompressor(gzip.Name))
	}
	var response *pubsubpb.PublishResponse
	if request.WantIDs {
		response = new(pubsubpb.PublishResponse)
	}
	const method = "/google.pubsub.v1.Publisher/Publish"
	if err := p.conn.Invoke(dial.Routed(ctx, "topic", request.Topic), method, request.Body, response, options...); err != nil {
		return nil, err
	}
	ids := response.GetMessageIds()
	if request.WantIDs && len(ids) != request.Messages {
		return nil, status.Errorf(codes.DataLoss, "the reply has %d IDs for %d messages", len(ids), request.Messages)
	}
	return ids, nil
}

// create returns nil if the topic exists afterwards.
func (p *Publisher) create(ctx context.Context, topic string) error {
	_, err := pubsubpb.NewPublisherClient(p.conn).CreateTopic(dial.Routed(ctx, "name", topic), &pubsubpb.Topic{Name: topic})
	switch s := status.Convert(err); s.Code() {
	case codes.OK, codes.AlreadyExists:
		return nil
	case codes.PermissionDenied, codes.InvalidArgument, codes.NotFound:
		return errs.Permanent(fmt.Errorf("topic %s does not exist and cannot be created (%v: %q): create it, or grant the account pubsub.topics.create on project %s",
			topic, s.Code(), s.Message(), names.Project(topic)))
	default:
		return err
	}
}

func (p *Publisher) expired(topic string, cause error) error {
	if !p.health.everAnswered() {
		return errs.NeverAnswered(cause, topic, p.config.Connection)
	}
	if cause == nil {
		cause = errors.New("no answer in time")
	}
	return fmt.Errorf("topic %s at %s did not take a message within %v (%q): check the network and the service, or raise sink.DeliveryTimeout (--delivery-timeout)",
		topic, errs.Address(p.config.Connection), p.config.DeliveryTimeout, status.Convert(cause).Message())
}
