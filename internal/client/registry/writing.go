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
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/schema"
)

const (
	// A topic's answer is used for refreshAfter, or for refreshEach times the
	// client's number of topics if that is longer. Asking counts against a
	// project's quota of 6,000 administrative calls a minute.
	refreshAfter = time.Minute
	refreshEach  = time.Second

	// maxTopics bounds what a client keeps for a sink whose messages choose their
	// topics. It is as many as a project can have.
	maxTopics = 10_000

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
	// Unasked says that the topic may not be asked, and so may still have a
	// schema.
	Unasked bool

	settings *pb.SchemaSettings
	// newer has the revision that messages are written by, and the newer ones
	// that the topic allows.
	newer *rivals
	// used has the revision that messages are written by, and the one that they
	// were written by before.
	used *rivals
	// changed is when the answer last differed from the one before.
	changed time.Time
}

// CheckStamp returns a *FetchError if the topic would take data, which was
// written by w, for that of a newer revision, with another meaning.
func (w *Wanted) CheckStamp(data []byte) error {
	if w.Schema == nil {
		return nil
	}
	writer, others := w.newer.writerOf(data, w.Encoding)
	if others == nil {
		return nil
	}
	return &FetchError{errs.Permanent(fmt.Errorf("revisions %s and %s of %s cannot be told apart: the values need the first, and the topic would stamp one "+
		"with the second, by which it means something else. Choose: give the Go type the fields of %[2]s; or make %[1]s the topic's last revision; "+
		"or commit a revision that has the fields of both", writer.id, others[0].id, w.settings.Schema))}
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
	// fallbacks belongs to the one call of findFallbacks that runs at a time.
	fallbacks *fallbacks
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
		c.topicCount.Store(int64(len(c.topics)))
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
	if w.isDue() {
		start(w.Client, fmt.Sprintf("%p", w), w.renew)
	}
	return known, nil
}

func (w *Writing) isDue() bool {
	return time.Since(*w.asked.Load()) >= max(refreshAfter, time.Duration(w.topicCount.Load())*refreshEach)
}

func (w *Writing) renew() (*Wanted, error) {
	known := w.known.Load()
	if known != nil && !w.isDue() {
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
	wanted.follow(known)
	w.known.Store(&wanted)
	return &wanted, nil
}

// follow makes w the answer that comes after known, which may be nil.
func (w *Wanted) follow(known *Wanted) {
	switch {
	case w.Schema == nil:
	case known == nil || known.Schema == nil:
		w.used = newRivals(w.newer.revisions[0])
	case w.newer.revisions[0].id == known.newer.revisions[0].id && w.Encoding == known.Encoding:
		w.used, w.changed = known.used, known.changed
	default:
		// Only the last two revisions can have written messages that are still on
		// their way.
		w.used, w.changed = newRivals(w.newer.revisions[0], known.newer.revisions[0]), time.Now()
	}
}

// ask fetches what the topic wants. Even with an error it returns the topic's
// encoding, if it got that far.
func (w *Writing) ask() (wanted Wanted, err error) {
	settings, err := w.settingsOf(w.Topic)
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
	id := schema.ID{Name: settings.Schema, Revision: settings.LastRevisionId}
	newest, err := shared(w.Client, id.String(), func() (revision, error) { return w.fetch(id) })
	if err != nil {
		return wanted, err
	}
	wanted.settings, wanted.newer = settings, newRivals(newest)
	if w.Suits != nil && !w.Suits(newest.Schema) {
		// An older revision keeps a producer going when a new one drops one of its fields.
		all, err := w.sharedList(settings.Schema)
		if err != nil && (!errs.IsPermanent(err) || w.known.Load() != nil) {
			return wanted, err
		}
		allowed := allowedBy(settings, all)
		if place := slices.IndexFunc(allowed, func(r revision) bool { return w.Suits(r.Schema) }); place >= 0 {
			wanted.newer = withNewer(allowed, place)
		}
	}
	wanted.Schema = wanted.newer.schemas[0]
	return wanted, nil
}
