package transfer

import (
	"context"
	"fmt"
	"log/slog"

	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/preflight"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
)

// routes finds the topic to which each dead letter goes back.
type routes struct {
	config publisher.Config
	// known is by the name of a topic or a subscription that a letter has given.
	known  map[string]route
	warned map[string]bool // By topic.
}

// route is a topic, or why there is none.
type route struct {
	topic    string
	obstacle *obstacle
}

const (
	// maxRoutes bounds memory. A route that was forgotten is looked up again.
	maxRoutes = 10_000
	// maxWarnedTopics bounds the log.
	maxWarnedTopics = 10
)

func newRoutes(config publisher.Config) *routes {
	return &routes{config: config, known: map[string]route{}, warned: map[string]bool{}}
}

// address sets l's topic. An *obstacle means that l has none. Any other error
// may pass.
func (r *routes) address(ctx context.Context, to *publisher.Publisher, l *letter) (err error) {
	// A message that no topic refused was published once, and so has reached all
	// of its topic's subscriptions.
	wasDelivered := l.Topic == ""
	var found route
	switch {
	case r.config.Topic != "":
		found.topic = r.config.Topic
	case l.Topic != "":
		found, err = r.remember(l.Topic, func() (route, error) { return checkTopic(ctx, to, l.Topic), nil })
	case l.Subscription != "":
		found, err = r.remember(l.Subscription, func() (route, error) { return r.topicOf(ctx, l.Subscription) })
	default:
		found.obstacle = &obstacle{noTopic, fmt.Errorf("it names neither a topic nor a subscription (its cause is %.40q): give a topic with --topic", l.cause)}
	}
	switch {
	case err != nil:
		return err
	case found.obstacle != nil:
		return found.obstacle
	}
	if l.Topic = found.topic; wasDelivered && !r.warned[l.Topic] && len(r.warned) < maxWarnedTopics {
		r.warned[l.Topic] = true
		slog.Warn("a redriven message reaches every subscription of its topic, so the topic's other subscriptions will see it again", "topic", l.Topic)
	}
	return nil
}

func (r *routes) remember(name string, lookUp func() (route, error)) (found route, err error) {
	found, known := r.known[name]
	if known {
		return found, nil
	}
	if len(r.known) == maxRoutes {
		clear(r.known)
	}
	if found, err = lookUp(); err == nil {
		r.known[name] = found
	}
	return found, err
}

// checkTopic returns the route to a topic, or an obstacle if the topic is gone.
// It asks without publishing, as a dry run must.
func checkTopic(ctx context.Context, to *publisher.Publisher, topic string) route {
	_, err := names.Topic("", topic)
	if err == nil {
		err = to.Missing(ctx, topic)
	}
	if err != nil {
		return route{obstacle: &obstacle{topicGone, err}}
	}
	return route{topic: topic}
}

func (r *routes) topicOf(ctx context.Context, subscription string) (route, error) {
	unknown := func(why error) (route, error) {
		return route{obstacle: &obstacle{noTopic, fmt.Errorf("the topic that it came from cannot be looked up (%w): give one with --topic", why)}}, nil
	}
	if _, err := names.Subscription("", subscription); err != nil {
		return unknown(err)
	}
	settings, err := preflight.LookUp(ctx, r.config.Connection, subscription)
	switch {
	case err != nil && errs.Retryable(err):
		return route{}, errs.Explain(err, subscription, r.config.Connection)
	case err != nil:
		return unknown(fmt.Errorf("pubsub.subscriptions.get on %s gave %v", subscription, status.Code(err)))
	}
	if _, err := names.Topic("", settings.GetTopic()); err != nil {
		return unknown(fmt.Errorf("the topic of %s was deleted", subscription))
	}
	return route{topic: settings.GetTopic()}, nil
}
