// Package subscriber reads one subscription over StreamingPull, and keeps each
// message's lease until it is nacked, or the service has confirmed its ack.
//
// Everything is kept by the [Lease], which covers a whole response or a part of
// one, so that no work is done per message beyond decoding it.
package subscriber

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// The defaults of a Config. docs/source.md gives the reasons.
const (
	DefaultMaxMessages = 20_000
	DefaultMaxBytes    = 64 << 20
	DefaultMaxLease    = time.Hour
	DefaultParkAfter   = 5 * time.Minute
)

// tick is how often leases, streams and parking are looked at.
const tick = 250 * time.Millisecond

// Config describes a subscriber. Zero limits take their defaults.
type Config struct {
	Subscription string
	Connection   connector.Connection

	// Streams share MaxMessages and MaxBytes, which bound what is received and
	// neither settled nor set aside. With zero, their number follows the load.
	Streams     int
	MaxMessages int
	MaxBytes    int

	MaxLease time.Duration
	// LongestExtension, if set, caps each extension of a lease, though never
	// below the shortest that the subscription allows. See LongestHidden.
	LongestExtension time.Duration

	// RetainsFrom, if set, makes the subscriber call [Subscriber.Retain] once it
	// takes a message at this delivery attempt or a later one.
	RetainsFrom int

	ParkAfter time.Duration
	// ParkBudget is how long parking may take to close the streams and send its
	// nacks.
	ParkBudget time.Duration

	// Create, if set, is created before the first pull unless it exists.
	Create *pubsubpb.Subscription

	// Wake, if set, is the channel that Wake returns. It lets one reader wait
	// for several subscribers, and must have room for one value.
	Wake chan struct{}

	// Tracer, if set, gives each message a span that ends with its ack.
	Tracer *tracing.Tracer

	DialOptions []grpc.DialOption
}

// Subscriber is safe for concurrent use, but only one goroutine may read it.
type Subscriber struct {
	config  Config
	conn    *dial.Conn
	client  pubsubpb.SubscriberClient
	metrics *metrics.Source
	calls   *caller
	spans   *tracing.Deliveries // Nil without a Tracer.
	frames  *frames
	untrack func()
	// lost is set when a message that was read may come again, though it was not handed back.
	lost atomic.Bool

	// life ends with Release, and with it every goroutine and call.
	life    context.Context
	release context.CancelFunc

	mu sync.Mutex
	// pull is nil before the first Take, while parked, and once stopped.
	pull     *pull
	lastPull *pull
	stopped  bool
	buffer   []Batch
	buffered int // bytes of memory
	// caughtUp, if streams wait for it, is closed once the buffer is within readAhead.
	caughtUp chan struct{}
	// acking has the leases whose ack is on its way.
	leases, acking map[*Lease]struct{}
	copies         copies
	retained       retained
	lastRead       time.Time
	lastTick       time.Time
	// quietSince is the last time that a message came or may have been kept back.
	quietSince time.Time
	// lastArrival is the latest tick at which new frames had arrived.
	lastArrival time.Time
	properties  properties
	policy      *Policy // Nil until it is asked for.
	// longestLease is the longest extension that has been sent.
	longestLease time.Duration
	// topicSettled says that checkTopic has warned, or may not look.
	topicSettled bool
	topicDeleted bool
	// lastTaken is when the batch that the reader took last was received.
	lastTaken    time.Time
	topicCheckAt time.Time
	// answersPings is false for Google's emulator, and until the first answer.
	answersPings bool
	// Only the running pull writes these two, before it opens a stream.
	created, creationDenied bool
	expiryLogged            time.Time
	failure                 error
	reported                bool
}

// Batch is messages in the order of their delivery, and the lease on them.
type Batch struct {
	Messages []connector.Message
	Lease    *Lease
}

// Bytes returns the size of the payloads. It is for the reader, before it settles or divides the lease.
func (b Batch) Bytes() int { return b.Lease.bytes }

// memory is roughly what the batch takes while it is decoded.
func (b Batch) memory() int { return b.Lease.bytes + 1000*len(b.Messages) }

// ErrStopped is returned by reads after Stop or Close.
var ErrStopped = errors.New("the subscriber has stopped")

// Open returns a subscriber, which starts pulling when it is first read. End it
// with Close and Release, through package shutdown.
func Open(config Config) (*Subscriber, error) {
	config.MaxMessages = cmp.Or(config.MaxMessages, DefaultMaxMessages)
	config.MaxBytes = cmp.Or(config.MaxBytes, DefaultMaxBytes)
	config.MaxLease = cmp.Or(config.MaxLease, DefaultMaxLease)
	config.ParkAfter = cmp.Or(config.ParkAfter, DefaultParkAfter)
	config.ParkBudget = cmp.Or(config.ParkBudget, 20*time.Second)
	if config.Wake == nil {
		config.Wake = make(chan struct{}, 1)
	}
	pool := new(frames)
	conn, err := dial.Open(config.Connection, append([]grpc.DialOption{experimental.WithBufferPool(pool)}, config.DialOptions...)...)
	if err != nil {
		return nil, err
	}
	s := &Subscriber{
		config:  config,
		conn:    conn,
		frames:  pool,
		client:  pubsubpb.NewSubscriberClient(conn),
		metrics: metrics.ForSource(config.Subscription),
		leases:  map[*Lease]struct{}{},
		acking:  map[*Lease]struct{}{},

		lastTick: time.Now(),
	}
	s.life, s.release = context.WithCancel(dial.Routed(context.Background(), "subscription", config.Subscription))
	s.spans = config.Tracer.Deliveries(config.Subscription)
	s.calls = newCaller(s)
	s.untrack = s.metrics.OldestHeld.Track(s.oldestReceipt)
	go s.keep()
	return s, nil
}

// Take returns the next batch, or an empty one if none is waiting. Its error
// is the failure that has ended the subscriber.
func (s *Subscriber) Take() (Batch, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastRead = time.Now()
	switch {
	case s.failure != nil:
		s.reported = true
		return Batch{}, s.failure
	case s.stopped:
		return Batch{}, ErrStopped
	case s.pull == nil:
		s.startPull()
	}
	for len(s.buffer) > 0 {
		batch := s.buffer[0]
		s.buffer[0], s.buffer = Batch{}, s.buffer[1:]
		s.buffered -= batch.memory()
		if s.caughtUp != nil && s.buffered <= readAhead {
			close(s.caughtUp)
			s.caughtUp = nil
		}
		if _, leased := s.leases[batch.Lease]; leased {
			if from := s.config.RetainsFrom; from > 0 && batch.Messages[0].DeliveryAttempt >= from {
				s.retained.begin()
			}
			s.retained.add(batch)
			s.lastTaken = batch.Lease.received
			return batch, nil
		}
	}
	return Batch{}, nil
}

// Wake receives a value when Take, Starved or Quiet may have a new answer.
func (s *Subscriber) Wake() <-chan struct{} { return s.config.Wake }

// PutBack makes all but the first keep messages of the batch just taken the
// next to be read. The batch's lease then covers only those that were kept.
func (s *Subscriber) PutBack(batch Batch, keep int) Batch {
	if keep >= len(batch.Messages) {
		return batch
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, leased := s.leases[batch.Lease]; leased {
		rest := Batch{batch.Messages[keep:], s.carve(batch.Lease, batch.Lease.deliveries[keep:])}
		batch.Lease.deliveries = batch.Lease.deliveries[:keep:keep]
		if s.pull == nil {
			s.letGo(nack, rest.Lease)
		} else {
			s.buffer, s.buffered = append([]Batch{rest}, s.buffer...), s.buffered+rest.memory()
		}
	}
	batch.Messages = batch.Messages[:keep]
	return batch
}

// Name returns the full name of the subscription.
func (s *Subscriber) Name() string { return s.config.Subscription }

// Ordered reports whether the service has said that the subscription is ordered.
func (s *Subscriber) Ordered() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.properties.ordered
}

// keep does everything that is due by the clock.
func (s *Subscriber) keep() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		s.mu.Lock()
		now := time.Now()
		s.noteFreeze(now)
		s.lastTick = now
		s.copies.dropIndex(now)
		s.noteArrivals(now)
		s.keepLeases(now)
		if s.lastPull != nil {
			s.lastPull.watch(now)
		}
		if s.pull != nil && now.Sub(s.lastRead) >= s.config.ParkAfter {
			s.park()
		}
		s.mu.Unlock()
	}
}

// fail keeps the first failure for the reader, or else for Close.
func (s *Subscriber) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failLocked(err)
}

func (s *Subscriber) failLocked(err error) {
	if s.failure == nil {
		s.failure = err
		signal(s.config.Wake)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
