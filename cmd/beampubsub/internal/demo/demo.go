// Package demo tells the connector's story on the embedded broker: a pipeline
// that meets a hung broker, abandons a close, restarts, and loses nothing.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/monitoring"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
	"github.com/beampubsub/beampubsub/residue"
)

const (
	// Both are far below their defaults, to keep the story short.
	deliveryTimeout = 3 * time.Second
	budget          = 2 * time.Second

	// patience bounds the story on a machine that is very busy.
	patience = 90 * time.Second
)

// story is one telling. Each of its steps waits for something real to happen.
type story struct {
	out    io.Writer
	began  time.Time
	server *pubsubtest.Server
	shop   shop
}

// Run tells the story on out. It fails if what arrived differs from what was sent.
// It serves the status page on pageAddr. Its pipeline runs with options, but keeps a shutdown timeout of its own.
func Run(ctx context.Context, out io.Writer, pageAddr string, options ...pipelines.Option) error {
	page, err := monitoring.Serve(pageAddr)
	if err != nil {
		return err
	}
	server, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("orders", "orders-in"), pubsubtest.Topic("shipping", "shipping-in"))
	if err != nil {
		return err
	}
	defer server.Close()
	p, err := pipelines.Relay{
		Subscription: server.Subscription("orders-in"),
		Topic:        server.Topic("shipping"),
		Read:         []source.Option{source.Connect(server.Connection())},
		Write:        []sink.Option{sink.Connect(server.Connection()), sink.DeliveryTimeout(deliveryTimeout)},
	}.Pipeline()
	if err != nil {
		return err
	}
	s := &story{out: out, began: time.Now(), server: server, shop: shop{server: server}}
	s.say("An in-memory broker listens on %s. A Beam pipeline relays its orders to shipping.", server.Addr())
	s.say("Watch it at http://%s/", page)

	running, stop := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the story did not end in %v", patience))
	defer stop()
	ran := make(chan error, 1)
	go func() {
		defer stop()
		ran <- pipelines.Run(running, p, append(options, pipelines.ShutdownTimeout(budget))...)
	}()
	untold := s.tell(running)
	stopped := time.Now()
	stop()
	switch err := <-ran; {
	case err != nil:
		return err
	case ctx.Err() != nil:
		s.say("Interrupted: the pipeline has stopped.")
		return nil
	case untold != nil:
		return untold
	}
	s.say("Asked to stop, the pipeline does so cleanly, in %v.", time.Since(stopped).Round(time.Millisecond))
	return s.compare(ctx)
}

func (s *story) tell(ctx context.Context) error {
	closeShop := s.shop.open(ctx)
	defer func() { _ = closeShop() }() // For an early return, which has its own error.
	if err := s.await(ctx, "orders to flow", func() bool { return metrics.Totals().Acked >= 1000 }); err != nil {
		return err
	}
	s.say("Orders flow. Each is acked only after its copy is published:")
	s.show("beampubsub_sink_messages_published_total", "beampubsub_source_messages_acked_total", "beampubsub_subscriber_shutdowns_abandoned_total")

	if err := s.outage(ctx); err != nil {
		return err
	}
	acked := metrics.Totals().Acked
	if err := s.await(ctx, "orders to flow again", func() bool { return metrics.Totals().Acked > acked && metrics.Totals().Restarts > 0 }); err != nil {
		return err
	}
	s.say("Orders flow again. The new attempt's metrics show the old attempt's residue:")
	s.show("beampubsub_restarts_total", "beampubsub_publisher_shutdowns_abandoned_total", "beampubsub_subscriber_shutdowns_abandoned_total")

	if err := closeShop(); err != nil {
		return err
	}
	s.say("The shop closes after %d orders. What the old attempt held comes back as its leases run out.", len(s.shop.sent))
	return s.await(ctx, "every order to be acked", func() bool { return s.server.Stats("orders-in").Backlog == 0 })
}

func (s *story) outage(ctx context.Context) error {
	hang := s.server.Hang(pubsubtest.AnyMethod)
	defer hang.Heal()
	s.say("The broker hangs: it answers no call. Orders keep coming.")
	if err := s.await(ctx, "the outage to show", func() bool { return get("/readyz").Code != http.StatusOK }); err != nil {
		return err
	}
	s.say("/readyz fails, and the status page says why:")
	for _, problem := range status.Now(health.AddProblems).Problems {
		fmt.Fprintf(s.out, "         %s\n", problem.What)
	}
	s.say("A publish may take %v; then the job fails, and has %v to close.", deliveryTimeout, budget)

	if err := s.await(ctx, "a close to overrun", func() bool { return len(residue.Incidents()) > 0 }); err != nil {
		return err
	}
	s.say("The close overruns its budget. It is not waited for, but counted:")
	fmt.Fprintf(s.out, "         %s\n", residue.Incidents()[0].Error)
	if err := s.await(ctx, "the restart", func() bool { return metrics.Totals().Restarts > 0 }); err != nil {
		return err
	}
	s.say("The job restarts in the same process, and the broker recovers.")
	return nil
}

func (s *story) compare(ctx context.Context) error {
	arrived, err := s.server.Receive(ctx, "shipping-in", s.server.Stats("shipping-in").Backlog)
	if err != nil {
		return err
	}
	t := tallyOf(s.shop.sent, arrived)
	s.say("Sent %d orders; %d arrived. Lost: %d. Altered: %d. Duplicates, which a restart may cause: %d.", t.sent, t.sent-t.lost, t.lost, t.altered, t.duplicates)
	if t.lost > 0 || t.altered > 0 {
		return errors.New("what arrived differs from what was sent")
	}
	return nil
}

func (s *story) await(ctx context.Context, what string, condition func() bool) error {
	if broker.Await(ctx, condition) != nil {
		return fmt.Errorf("waiting for %s: %w", what, context.Cause(ctx))
	}
	return nil
}

func (s *story) say(format string, args ...any) {
	fmt.Fprintf(s.out, "%5.1fs %s\n", time.Since(s.began).Seconds(), fmt.Sprintf(format, args...))
}

// show prints some metrics as a scrape gives them.
func (s *story) show(names ...string) {
	for line := range strings.Lines(get("/metrics").Body.String()) {
		if slices.Contains(names, line[:max(0, strings.IndexAny(line, "{ "))]) {
			fmt.Fprintf(s.out, "         %s", line)
		}
	}
}

var endpoints = sync.OnceValue(monitoring.Handler)

func get(path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	endpoints().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}
