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
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/tracing"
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
	// Rate is the most messages a second, and zero is no limit. Append waits for
	// it, so a caller that must stop on time looks for a stop between appends,
	// and sets Wants.Stopping.
	Rate float64

	CreateTopics bool
	Gzip         bool

	// Tracer belongs to the worker, and does not travel with the other settings.
	Tracer *tracing.Tracer `json:"-"`
}

// Resource names what the publisher writes to, for logs and incidents.
func (c Config) Resource() string { return cmp.Or(c.Topic, accumulator.NoTopic) }

// Publisher is an accumulator with a connection. It must be ended with Release.
type Publisher struct {
	*accumulator.Accumulator
	// Rewrite is asked when a topic refuses a request, if it is set before the first message.
	Rewrite Rewrite

	config   Config
	conn     *dial.Conn
	watchdog *watchdog
	uplink   *uplink
	// contacting is held by the one call that looks for a first answer.
	contacting chan struct{}
	contactBy  time.Time
	opened     time.Time
	schemas    schemaMemory
}

// Open returns a publisher without waiting for the service.
func Open(c Config, options ...grpc.DialOption) (*Publisher, error) {
	return open(c, new(dial.Meter), options)
}

func open(c Config, meter *dial.Meter, options []grpc.DialOption) (*Publisher, error) {
	conn, err := dial.Open(c.Connection, append([]grpc.DialOption{meter.Option(c.Connection)}, options...)...)
	if err != nil {
		return nil, err
	}
	c.DeliveryTimeout = cmp.Or(c.DeliveryTimeout, DefaultDeliveryTimeout)
	link := health.NewLink(health.SinkLink, c.Resource(), c.Connection)
	patience := min(maxPatience, c.DeliveryTimeout/2)
	p := &Publisher{config: c, conn: conn, contacting: make(chan struct{}, 1), opened: time.Now()}
	p.uplink = &uplink{sent: meter.Sent, interval: max(patience/6, 10*time.Millisecond)}
	p.watchdog = &watchdog{link: link, patience: patience, carrying: p.uplink.Carrying}
	p.Accumulator = accumulator.New(accumulator.Config{
		Topic:           c.Topic,
		BatchMessages:   cmp.Or(c.BatchMessages, limits.RequestMessages),
		BatchBytes:      cmp.Or(c.BatchBytes, DefaultBatchBytes),
		Linger:          max(0, cmp.Or(c.Linger, DefaultLinger)),
		MaxInFlight:     maxInFlight,
		Budget:          cmp.Or(c.Budget, DefaultBudget),
		DeliveryTimeout: c.DeliveryTimeout,
		MaxRefusals:     max(0, cmp.Or(c.MaxRefusals, DefaultMaxRefusals)),
		Rate:            c.Rate,
		Schemaless:      p.schemaless,
		Carrying:        p.uplink.Carrying,
		Tracer:          c.Tracer,
		Send:            p.send,
		Expired:         p.expired,
	})
	return p, nil
}

// Release aborts what is left and closes the connection, which can block for
// seconds if the peer has stopped reading.
func (p *Publisher) Release() {
	p.Abort()
	p.watchdog.close()
	_ = p.conn.Close() // Close fails only if the connection was closed before.
}

func (p *Publisher) send(ctx context.Context, request accumulator.Request) accumulator.Reply {
	if !p.watchdog.everAnswered() {
		if err := p.contact(ctx, request.Topic); errs.IsPermanent(err) {
			return accumulator.Reply{Verdict: accumulator.Fatal, Err: err}
		}
	}

	began := p.watchdog.begin()
	p.uplink.begin(request.Bytes)
	ids, err := p.publish(ctx, request)
	if isRefusal(err) && p.Rewrite != nil {
		ids, err = p.publishRewritten(ctx, request, err)
	}
	p.uplink.end(isAnswer(err))
	if status.Code(err) == codes.NotFound && p.config.CreateTopics {
		if err = p.create(ctx, request.Topic); err == nil {
			// A new topic may take a moment to be known everywhere.
			err = status.Error(codes.Unavailable, "the topic has just been created")
		}
	}
	timedOut := errors.Is(context.Cause(ctx), context.DeadlineExceeded)
	if timedOut && status.Code(err) == codes.Canceled {
		err = status.FromContextError(context.DeadlineExceeded).Err()
	}
	silent := p.watchdog.end(began, err)

	switch {
	case err == nil:
		return accumulator.Reply{Verdict: accumulator.Accepted, IDs: ids}
	case errs.IsPermanent(err):
		return accumulator.Reply{Verdict: accumulator.Fatal, Err: err}
	case isRefusal(err):
		return accumulator.Reply{Verdict: accumulator.Refused, Err: refusal(err)}
	case p.tooEarly(request.Topic, err):
	case status.Code(err) == codes.NotFound:
		return accumulator.Reply{Verdict: accumulator.NoSuchTopic, Err: errs.Explain(err, request.Topic, p.config.Connection)}
	case !errs.Retryable(err):
		return accumulator.Reply{Verdict: accumulator.Fatal, Err: errs.Explain(err, request.Topic, p.config.Connection)}
	}
	if silent && timedOut {
		p.conn.Redial()
	}
	return accumulator.Reply{Verdict: accumulator.Retry, Err: err}
}

// refusal words an InvalidArgument. For a schema the status says only that
// validation failed, and the cause is in its details.
func refusal(err error) error {
	s := status.Convert(err)
	text := fmt.Sprintf("the service said %q", s.Message())
	for _, detail := range s.Details() {
		info, ok := detail.(*errdetails.ErrorInfo)
		if !ok {
			continue
		}
		if info.Reason != "" {
			text += fmt.Sprintf(", reason %.100q", info.Reason)
		}
		for _, key := range []string{"message", "revisionInfo"} {
			if cause := info.Metadata[key]; cause != "" && cause != s.Message() {
				text += fmt.Sprintf(": %.2000q", cause)
			}
		}
	}
	return errors.New(text)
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
	if !p.watchdog.everAnswered() {
		return errs.NeverAnswered(cause, topic, p.config.Connection)
	}
	if cause == nil {
		cause = errors.New("no answer in time")
	}
	return fmt.Errorf("topic %s at %s did not take a message within %v (%q): check the network and the service, or raise sink.DeliveryTimeout",
		topic, errs.Address(p.config.Connection), p.config.DeliveryTimeout, status.Convert(cause).Message())
}
