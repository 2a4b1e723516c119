package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/internal/testkit/googleemulator"
)

// A stage is a line from the broker's process. There are four: it listens, the
// load has begun, all is acked, and, once its input is closed, the run was sound.
type stage struct {
	Address           string
	Elapsed, P50, P99 time.Duration
}

const (
	// stallLimit is how long a contender may go without receiving or acking.
	stallLimit = time.Minute
	// mixedRound is how many messages a Mixed scenario lets in at a time.
	mixedRound = 5 * distinct
)

// server is the broker's side of one run.
type server struct {
	scenario
	*broker.Front
	memory    *broker.Broker // nil for Google's emulator
	templates []connector.Message
	loaded    int
	created   time.Time
	began     time.Time // of the load
	watch     stopwatch
}

func serve(ctx context.Context, s scenario, input io.Reader, output io.Writer) error {
	// The end of the input says that the contender has gone, or the benchmark has.
	running, end := context.WithCancel(ctx)
	go func() {
		defer end()
		_, _ = io.Copy(io.Discard, input)
	}()
	srv, err := newServer(s)
	if err != nil {
		return err
	}
	defer srv.Close()
	if err := srv.prepare(ctx); err != nil {
		return err
	}
	var line stage
	steps := []func() error{
		func() (err error) { line.Address, err = srv.listen(); return err },
		func() error { return srv.awaitContender(running) },
		func() (err error) { line.Elapsed, err = srv.load(running); return err },
		func() error {
			<-running.Done()
			line.P50, line.P99 = srv.watch.percentile(50), srv.watch.percentile(99)
			return srv.verify()
		},
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
		if err := json.NewEncoder(output).Encode(line); err != nil {
			return err
		}
	}
	return nil
}

func newServer(s scenario) (*server, error) {
	templates, err := s.inputs()
	if err != nil {
		return nil, err
	}
	srv := &server{scenario: s, templates: templates, created: time.Now()}
	if !s.Emulator {
		srv.memory = broker.New()
		srv.Front = srv.memory.Front
		return srv, nil
	}
	backend, err := googleemulator.Start()
	if err != nil {
		return nil, fmt.Errorf("%w; or leave it out with -scenarios", err)
	}
	srv.Front = broker.NewFront(backend)
	return srv, nil
}

func (s *server) listen() (address string, err error) {
	if s.TLS {
		return s.listenWithTLS()
	}
	return s.Listen("127.0.0.1:0")
}

func (s *server) createTopics(ctx context.Context) error {
	if s.Step != job.Avro {
		return errors.Join(s.CreateTopic(inputTopic), s.CreateTopic(job.OutputTopic))
	}
	schema := &pb.Schema{Type: pb.Schema_AVRO, Definition: job.OrderDefinition}
	settings := &pb.SchemaSettings{Schema: "projects/" + job.Project + "/schemas/order", Encoding: pb.Encoding_BINARY}
	return errors.Join(
		s.Do(ctx, broker.CreateSchema, &pb.CreateSchemaRequest{Parent: "projects/" + job.Project, SchemaId: "order", Schema: schema}, nil),
		s.Do(ctx, broker.CreateTopic, &pb.Topic{Name: inputTopic, SchemaSettings: settings}, nil),
		s.Do(ctx, broker.CreateTopic, &pb.Topic{Name: job.OutputTopic, SchemaSettings: settings}, nil))
}

func (s *server) prepare(ctx context.Context) error {
	err := errors.Join(s.createTopics(ctx),
		s.CreateSubscription(&pb.Subscription{Name: job.InputSubscription, Topic: inputTopic, EnableMessageOrdering: s.Ordered}))
	if err == nil && s.keepsOutput() {
		err = s.CreateSubscription(&pb.Subscription{Name: outputSubscription, Topic: job.OutputTopic})
	}
	if err != nil {
		return err
	}
	if s.Capped {
		s.memory.CapStreams(broker.ServiceStreamRate)
	}
	if s.PublishDelay > 0 {
		s.Inject(broker.Rule{Method: broker.Publish, Delay: s.PublishDelay})
	}
	if s.Rate > 0 {
		s.memory.OnDeliver(s.watch.delivered)
		s.memory.OnPublish(s.watch.published)
	}
	if s.Replay {
		return s.writeArchive(ctx)
	}
	return s.topUp(ctx)
}

// topUp publishes as much of the backlog as is due.
func (s *server) topUp(ctx context.Context) (err error) {
	if s.History != "" {
		return s.publishHistory()
	}
	for err == nil && s.loaded < s.Messages {
		n, templates := s.Messages-s.loaded, s.templates
		if s.Live > 0 {
			if s.began.IsZero() || time.Since(s.began).Seconds()*float64(s.Live) < float64(s.loaded) {
				break
			}
			n, templates = distinct, templates[s.loaded%len(templates):][:distinct]
		}
		if s.Mixed {
			if s.Stats(job.InputSubscription).Backlog+mixedRound > job.OutstandingMessages {
				break
			}
			n = min(n, mixedRound)
		}
		if s.Emulator {
			n, err = len(s.templates), s.Publish(ctx, inputTopic, s.templates...)
		} else {
			err = s.memory.Preload(inputTopic, n, templates...)
		}
		s.loaded += n
	}
	return err
}

func (s *server) awaitContender(ctx context.Context) error {
	if s.History == backfill {
		return s.await(ctx, func(stats broker.Stats) bool { return stats.Acked >= oneSecond })
	}
	err := s.await(ctx, func(stats broker.Stats) bool { return stats.StreamsOpened+stats.Delivered > 0 })
	if err != nil || s.Messages > 0 {
		return err
	}
	// A steady load is measured once the start is over.
	return sleep(ctx, s.Duration/10)
}

// load returns once all is acked, with the time that took. That of a count or
// an archive ends with its last delivery, since its last acks wait for a clock.
// Those of a backfill do not.
func (s *server) load(ctx context.Context) (time.Duration, error) {
	if s.total() == 0 {
		return s.Duration, sleep(ctx, s.Duration)
	}
	s.began = time.Now()
	for i := range s.total() - s.Messages {
		due := s.began.Add(time.Duration(i) * time.Second / time.Duration(s.Rate))
		if err := errors.Join(sleep(ctx, time.Until(due)), s.Publish(ctx, inputTopic, s.templates[i])); err != nil {
			return 0, err
		}
	}
	acksWait := s.Window > 0 && s.History != backfill || s.FileBytes > 0
	acked := func(stats broker.Stats) bool { return stats.Acked >= s.total() }
	err := s.await(ctx, func(stats broker.Stats) bool { return acked(stats) || acksWait && stats.Delivered >= s.total() })
	elapsed := time.Since(s.began)
	if err != nil {
		return 0, err
	}
	return elapsed, s.await(ctx, acked)
}

func (s *server) await(ctx context.Context, done func(broker.Stats) bool) error {
	progress, moved := 0, time.Now()
	for {
		stats := s.progress()
		switch now := stats.Delivered - stats.Redelivered + stats.Acked; {
		case done(stats):
			return nil
		case now > progress:
			progress, moved = now, time.Now()
		case time.Since(moved) > stallLimit:
			return fmt.Errorf("no progress for %v: %+v", stallLimit, stats)
		}
		if err := errors.Join(s.topUp(ctx), sleep(ctx, 2*time.Millisecond)); err != nil {
			return fmt.Errorf("%d of %d messages were acked: %w", stats.Acked, s.total(), err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
