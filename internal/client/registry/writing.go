package registry

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/schema"
)

const (
	// refreshAfter is how long a topic is taken to want what it said. Asking
	// counts against the small quota of administrative calls.
	refreshAfter = time.Minute

	// maxTopics bounds what a client keeps for a sink whose messages choose their topics.
	maxTopics = 1000

	// deletedSchema is the name that a topic has for a schema that was deleted.
	deletedSchema = "_deleted-schema_"
)

// Wanted is what a topic wants of its messages.
type Wanted struct {
	// Bound has no Schema if Unknown is set, and then perhaps no Encoding.
	schema.Bound
	// Unknown is a Permanent error that says why there is no schema to write by:
	// the topic has none, or it may not be asked.
	Unknown error
	// Unasked tells the second case from the first.
	Unasked bool
}

// Writing keeps up with the schema of one topic. It is safe for concurrent use.
type Writing struct {
	*Client
	Topic string
	// Suits, if set, picks among the revisions that the topic allows. The newest
	// that suits is used, or failing that the newest.
	Suits func(*schema.Schema) bool

	known atomic.Pointer[Wanted]
	asked atomic.Pointer[time.Time]
}

// Writing returns the one Writing that c has for a topic. Every caller must give
// the same suits.
func (c *Client) Writing(topic string, suits func(*schema.Schema) bool) *Writing {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topics[topic] == nil {
		if c.topics == nil || len(c.topics) == maxTopics {
			c.topics = map[string]*Writing{}
		}
		c.topics[topic] = &Writing{Client: c, Topic: topic, Suits: suits}
	}
	return c.topics[topic]
}

// Wanted waits for the topic's first answer, and fails only if there is none.
// Later calls return at once, and renew an old answer in the background.
func (w *Writing) Wanted(ctx context.Context) (*Wanted, error) {
	known := w.known.Load()
	if known == nil {
		return await(ctx, w.Client, fmt.Sprintf("%p", w), w.renew)
	}
	if time.Since(*w.asked.Load()) >= refreshAfter {
		start(w.Client, fmt.Sprintf("%p", w), w.renew)
	}
	return known, nil
}

func (w *Writing) renew() (*Wanted, error) {
	known := w.known.Load()
	if known != nil && time.Since(*w.asked.Load()) < refreshAfter {
		return known, nil
	}
	w.asked.Store(new(time.Now()))
	wanted, err := w.ask()
	switch {
	case err != nil && known != nil && (known.Schema != nil || wanted.Encoding == "" || !errs.IsPermanent(err)):
		if known.Schema != nil && w.alive.Err() == nil {
			logs.Warn("cannot ask a topic for its schema again; writing goes on by the last answer", "topic", w.Topic, "error", err.Error())
		}
		return known, nil
	case errs.IsPermanent(err):
		wanted.Unknown, wanted.Unasked = err, true
	case err != nil:
		return nil, err
	}
	w.known.Store(&wanted)
	return &wanted, nil
}

// ask returns the topic's encoding even with an error, if it got that far.
func (w *Writing) ask() (wanted Wanted, err error) {
	var topic *pb.Topic
	err = w.call(w.Topic, 0, func(ctx context.Context) (err error) {
		topic, err = pb.NewPublisherClient(w.conn).GetTopic(dial.Routed(ctx, "topic", w.Topic), &pb.GetTopicRequest{Topic: w.Topic})
		return err
	})
	settings := topic.GetSchemaSettings()
	switch {
	case status.Code(err) == codes.NotFound:
		return Wanted{Unknown: errs.Explain(err, w.Topic, w.connection)}, nil
	case err != nil:
		return wanted, w.explain(err, w.Topic, "pubsub.topics.get")
	case settings.GetSchema() == "":
		return Wanted{Unknown: errs.Permanent(fmt.Errorf("topic %s has no schema: attach one to it", w.Topic))}, nil
	}
	if wanted.Encoding = connector.JSONEncoding; settings.Encoding == pb.Encoding_BINARY {
		wanted.Encoding = connector.BinaryEncoding
	}
	if settings.Schema == deletedSchema {
		wanted.Unknown = errs.Permanent(fmt.Errorf("the schema of topic %s was deleted, so it refuses every message: attach another", w.Topic))
		return wanted, nil
	}
	if wanted.Schema, err = w.fetch(schema.ID{Name: settings.Schema, Revision: settings.LastRevisionId}); err != nil {
		return wanted, err
	}
	if w.Suits != nil && !w.Suits(wanted.Schema) {
		older, err := w.olderThatSuits(settings)
		if err != nil && (!errs.IsPermanent(err) || w.known.Load() != nil) {
			return wanted, err
		}
		if older != nil {
			wanted.Schema = older
		}
	}
	return wanted, nil
}

// olderThatSuits keeps a producer going when a new revision drops one of its fields.
func (w *Writing) olderThatSuits(settings *pb.SchemaSettings) (*schema.Schema, error) {
	all, err := w.list(settings.Schema)
	if err != nil {
		return nil, err
	}
	last := slices.IndexFunc(all, func(s *pb.Schema) bool { return s.RevisionId == settings.LastRevisionId })
	for _, answer := range all[max(last, 0):] {
		if s, err := w.parse(settings.Schema, answer); err == nil && w.Suits(s) {
			return s, nil
		}
		if answer.RevisionId == settings.FirstRevisionId {
			break
		}
	}
	return nil, nil
}
