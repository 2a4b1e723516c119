package registry

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/message/schema"
)

// Revision returns a revision of a schema. A revision never changes, so it is
// fetched only if the cache does not have it.
func (c *Client) Revision(ctx context.Context, id schema.ID) (*schema.Schema, error) {
	if s := c.cache.Get(id); s != nil {
		return s, nil
	}
	found, err := await(ctx, c, id.String(), func() (revision, error) { return c.fetch(id) })
	return found.Schema, err
}

// revision is a parsed revision of a schema.
type revision struct {
	*schema.Schema
	id string
	// created is set only for a revision that came from a list.
	created time.Time
}

// fetch returns the revision that id names, or the newest if id names none. The
// newest can change, so it never comes from the cache.
func (c *Client) fetch(id schema.ID) (revision, error) {
	if s := c.cache.Get(id); s != nil && id.Revision != "" {
		return revision{Schema: s, id: id.Revision}, nil
	}
	var answer *pb.Schema
	err := c.call(id.String(), spreadTime, func(ctx context.Context) (err error) {
		request := &pb.GetSchemaRequest{Name: id.String(), View: pb.SchemaView_FULL}
		answer, err = pb.NewSchemaServiceClient(c.conn).GetSchema(dial.Routed(ctx, "name", request.Name), request)
		return err
	})
	if err != nil {
		return revision{}, c.explain(err, id.String(), "pubsub.schemas.get")
	}
	s, err := c.parse(id.Name, answer)
	if err == nil {
		c.cache.Put(id, s)
	}
	return revision{Schema: s, id: answer.RevisionId}, err
}

func (c *Client) parse(name string, answer *pb.Schema) (*schema.Schema, error) {
	id := schema.ID{Name: name, Revision: answer.RevisionId}
	if s := c.cache.Get(id); s != nil && id.Revision != "" {
		return s, nil
	}
	s, err := parseAnswer(answer)
	if err != nil {
		return nil, errs.Permanent(fmt.Errorf("schema %v: %w", id, err))
	}
	c.cache.Put(id, s)
	return s, nil
}

func parseAnswer(answer *pb.Schema) (*schema.Schema, error) {
	if compiled := answer.GetCompiledProtoSchema(); compiled != nil {
		return schema.ParseCompiled(compiled.CompiledBytes, compiled.RootMessage)
	}
	return schema.Parse(answer.Definition)
}

// revisions yields the revisions of a schema, newest first. It lists them only
// if the newest is not enough, since that takes another permission.
func (c *Client) revisions(ctx context.Context, name string) iter.Seq2[*schema.Schema, error] {
	return func(yield func(*schema.Schema, error) bool) {
		newest, err := await(ctx, c, name, func() (revision, error) { return c.fetch(schema.ID{Name: name}) })
		if !yield(newest.Schema, err) || err != nil {
			return
		}
		all, err := c.awaitList(ctx, name)
		if err != nil {
			yield(nil, err)
		}
		for _, each := range all {
			if !yield(each.Schema, nil) {
				return
			}
		}
	}
}

// awaitList is list for a caller that may give up. Callers at one time share a call.
func (c *Client) awaitList(ctx context.Context, name string) ([]revision, error) {
	return await(ctx, c, listKey(name), func() ([]revision, error) { return c.list(name) })
}

// sharedList is list for the topics of one schema, which share an answer for a moment.
func (c *Client) sharedList(name string) ([]revision, error) {
	return shared(c, listKey(name), func() ([]revision, error) { return c.list(name) })
}

func listKey(name string) string { return "revisions of " + name }

// list returns the revisions of a schema that can be parsed, newest first.
func (c *Client) list(name string) (all []revision, err error) {
	request := &pb.ListSchemaRevisionsRequest{Name: name, View: pb.SchemaView_FULL}
	for pages := 0; pages == 0 || request.PageToken != "" && pages < schema.CacheSize; pages++ {
		var page *pb.ListSchemaRevisionsResponse
		err := c.call(name, 0, func(ctx context.Context) (err error) {
			page, err = pb.NewSchemaServiceClient(c.conn).ListSchemaRevisions(dial.Routed(ctx, "name", name), request)
			return err
		})
		if err != nil {
			return nil, c.explain(err, name, "pubsub.schemas.listRevisions")
		}
		for _, answer := range page.Schemas {
			if s, err := c.parse(name, answer); err == nil {
				all = append(all, revision{s, answer.RevisionId, answer.RevisionCreateTime.AsTime()})
			}
		}
		request.PageToken = page.NextPageToken
	}
	slices.SortStableFunc(all, func(a, b revision) int { return b.created.Compare(a.created) })
	return all, nil
}

func placeOf(all []revision, id string) int {
	return slices.IndexFunc(all, func(r revision) bool { return r.id == id })
}

// allowedBy returns those of a schema's revisions that a topic takes.
func allowedBy(settings *pb.SchemaSettings, all []revision) []revision {
	if first := placeOf(all, settings.FirstRevisionId); first >= 0 {
		all = all[:first+1]
	}
	return all[max(0, placeOf(all, settings.LastRevisionId)):]
}

// settingsOf fetches a topic's schema settings. It returns the call's error
// unexplained.
func (c *Client) settingsOf(topic string) (*pb.SchemaSettings, error) {
	var found *pb.Topic
	err := c.call(topic, 0, func(ctx context.Context) (err error) {
		found, err = pb.NewPublisherClient(c.conn).GetTopic(dial.Routed(ctx, "topic", topic), &pb.GetTopicRequest{Topic: topic})
		return err
	})
	return found.GetSchemaSettings(), err
}
