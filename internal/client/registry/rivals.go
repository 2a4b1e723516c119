package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/schema"
)

// rivals lists a revision, and after it the revisions whose data might be taken
// for its own. That can happen because a topic stamps a message with the newest
// revision that its data fits, whichever wrote it.
type rivals struct {
	revisions []revision
	schemas   []*schema.Schema // The same, as schema.Writer takes them.

	// ordinary lists the first revision again, and the revisions that it extends.
	// Those are tried only for data that does not fit the first.
	ordinary *rivals
	// given says that the user gave these revisions, and narrowed that the topic
	// has been asked which of them it allows.
	given, narrowed bool
	// unasked is why the topic could not say which it allows.
	unasked error
}

func newRivals(revisions ...revision) *rivals {
	r := &rivals{revisions: revisions}
	for _, each := range revisions {
		r.schemas = append(r.schemas, each.Schema)
	}
	return r
}

// withNewer returns the revision at a place in a list, with the newer ones as
// its rivals.
func withNewer(newestFirst []revision, place int) *rivals {
	return newRivals(slices.Concat(newestFirst[place:place+1], newestFirst[:place])...)
}

// writerOf returns the revision that wrote data, and the others that may have, with another meaning.
func (r *rivals) writerOf(data []byte, e connector.Encoding) (writer revision, others []revision) {
	if len(r.revisions) == 1 {
		return r.revisions[0], nil
	}
	first, later := schema.Writer(r.schemas, data, e)
	for _, i := range later {
		others = append(others, r.revisions[i])
	}
	return r.revisions[first], others
}

// stamp is a revision as the messages of one subscription name it.
type stamp struct {
	*schema.Schema
	subscription string
}

// An agreement reports whether a reader makes the same of a message by two revisions.
type agreement func(a, b *schema.Schema, e connector.Encoding) bool

// writerOf returns the schema that wrote m, which is stamped with s.
func (r *Reading) writerOf(ctx context.Context, m *connector.Message, s schema.Bound, agree agreement, find func(revision) (*rivals, error)) (schema.Bound, error) {
	key := stamp{s.Schema, m.Subscription}
	known := r.rivals[key]
	if known == nil {
		id, _ := schema.Named(m.Attributes)
		var err error
		if known, err = find(revision{Schema: s.Schema, id: id.Revision}); err != nil {
			return s, fetchError(m, err)
		}
		if r.rivals == nil || len(r.rivals) == schema.CacheSize {
			r.rivals = map[stamp]*rivals{}
		}
		r.rivals[key] = known
	}
	writer, others := known.writerOf(m.Data, s.Encoding)
	others = slices.DeleteFunc(others, func(other revision) bool { return agree != nil && agree(writer.Schema, other.Schema, s.Encoding) })
	if len(others) == 0 {
		return schema.Bound{Schema: writer.Schema, Encoding: s.Encoding}, nil
	}
	id, _ := schema.Named(m.Attributes)
	if known.given || known.narrowed {
		return s, &FetchError{errs.Permanent(known.doubt(m, id, writer, others[0]))}
	}
	allowed, err := r.client.allowedOf(ctx, known, id.Name, m.Subscription)
	if err != nil {
		return s, fetchError(m, err)
	}
	r.rivals[key] = allowed
	return r.writerOf(ctx, m, s, agree, find)
}

// olderWriter is for a message that cannot be read by s, the revision that it
// is stamped with. It returns the one older revision that fits, if any.
// Google's emulator takes data as a revision's even if bytes are left over.
func (r *Reading) olderWriter(m *connector.Message, s schema.Bound) (_ schema.Bound, found bool) {
	known := r.rivals[stamp{s.Schema, m.Subscription}]
	if known == nil || known.ordinary == nil || s.Encoding == connector.JSONEncoding {
		return s, false
	}
	writer, others := known.ordinary.writerOf(m.Data, s.Encoding)
	return schema.Bound{Schema: writer.Schema, Encoding: s.Encoding}, others == nil && writer.Schema != s.Schema
}

func (r *rivals) doubt(m *connector.Message, id schema.ID, writer, other revision) error {
	way := fmt.Sprintf("give the definition of the one that wrote the messages stamped %s, with source.Schema and that Revision", id.Revision)
	switch {
	case r.given:
		way = fmt.Sprintf("if %s wrote such messages, give its definition for %s too; if %s did, give %[1]s with no Revision", other.id, id.Revision, writer.id)
	case r.unasked != nil:
		way += fmt.Sprintf(". The topic's first revision cannot settle it: %v", r.unasked)
	default:
		way += fmt.Sprintf("; or, once no message of %s is left or will come, make %s the topic's first revision", other.id, writer.id)
	}
	return fmt.Errorf("revisions %s and %s of %.300s cannot be told apart: message %q fits both, with different meanings. Choose: %s",
		writer.id, other.id, id.Name, m.ID, way)
}

// givenRivals finds the rivals of stamped among the given schemas. It cannot
// know which of two is the older, so it looks at all.
func (r *Reading) givenRivals(stamped revision) (*rivals, error) {
	all, trusted := []revision{stamped}, []revision{stamped}
	for _, g := range r.given {
		switch candidate := (revision{Schema: g.Schema, id: g.revision}); {
		case g.revision == "", g.Extends(stamped.Schema):
		case stamped.Extends(g.Schema):
			trusted = append(trusted, candidate)
		default:
			all = append(all, candidate)
		}
	}
	found := newRivals(all...)
	found.ordinary, found.given = newRivals(trusted...), true
	return found, nil
}

// olderRivals finds the rivals of stamped among the schema's older revisions. A
// revision that stamped extends, directly or through others, is ordinary and no
// rival.
func (c *Client) olderRivals(ctx context.Context, name string, stamped revision) (*rivals, error) {
	older, err := c.awaitList(ctx, name)
	if errs.IsPermanent(err) {
		if !c.warnedOfList.Swap(true) {
			logs.Warn("a schema's revisions cannot be listed, so two that take the same bytes would go unseen", "error", err.Error())
		}
		return newRivals(stamped), nil
	}
	all, trusted := []revision{stamped}, []revision{stamped}
	for _, candidate := range older[placeOf(older, stamped.id)+1:] {
		if slices.ContainsFunc(trusted, func(later revision) bool { return later.Extends(candidate.Schema) }) {
			trusted = append(trusted, candidate)
		} else {
			all = append(all, candidate)
		}
	}
	found := newRivals(all...)
	found.ordinary = newRivals(trusted...)
	return found, err
}

// allowedOf leaves out the rivals that a subscription's topic does not take. If
// the topic may not be asked, all stay.
func (c *Client) allowedOf(ctx context.Context, r *rivals, name, subscription string) (*rivals, error) {
	allowed, err := await(ctx, c, name+" for "+subscription, func() ([]revision, error) {
		settings, err := c.settingsBehind(subscription)
		if err != nil {
			return nil, err
		}
		if settings.GetSchema() != name {
			return nil, errs.Permanent(errors.New("the message was copied from another topic"))
		}
		all, err := c.list(name)
		return allowedBy(settings, all), err
	})
	if err != nil && !errs.IsPermanent(err) {
		return nil, err
	}
	kept := slices.DeleteFunc(slices.Clone(r.revisions), func(each revision) bool {
		return err == nil && each.id != r.revisions[0].id && placeOf(allowed, each.id) < 0
	})
	narrowed := newRivals(kept...)
	narrowed.ordinary, narrowed.narrowed, narrowed.unasked = r.ordinary, true, err
	return narrowed, nil
}

func (c *Client) settingsBehind(subscription string) (*pb.SchemaSettings, error) {
	if subscription == "" {
		return nil, errs.Permanent(errors.New("the message came from no subscription"))
	}
	var found *pb.Subscription
	err := c.call(subscription, 0, func(ctx context.Context) (err error) {
		found, err = pb.NewSubscriberClient(c.conn).GetSubscription(dial.Routed(ctx, "subscription", subscription), &pb.GetSubscriptionRequest{Subscription: subscription})
		return err
	})
	if err != nil {
		return nil, c.explain(err, subscription, "pubsub.subscriptions.get")
	}
	settings, err := c.settingsOf(found.Topic)
	if err != nil {
		return nil, c.explain(err, found.Topic, "pubsub.topics.get")
	}
	return settings, nil
}
