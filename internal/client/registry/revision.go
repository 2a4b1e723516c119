package registry

import (
	"context"
	"fmt"
	"iter"
	"slices"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/message/schema"
)

// Revision returns a revision of a schema. One never changes, so it is fetched
// only if the cache does not have it.
func (c *Client) Revision(ctx context.Context, id schema.ID) (*schema.Schema, error) {
	if s := c.cache.Get(id); s != nil {
		return s, nil
	}
	return await(ctx, c, id.String(), func() (*schema.Schema, error) { return c.fetch(id) })
}

// fetch never takes the newest revision from the cache, since that can change.
func (c *Client) fetch(id schema.ID) (*schema.Schema, error) {
	if s := c.cache.Get(id); s != nil && id.Revision != "" {
		return s, nil
	}
	var answer *pb.Schema
	err := c.call(id.String(), spreadTime, func(ctx context.Context) (err error) {
		request := &pb.GetSchemaRequest{Name: id.String(), View: pb.SchemaView_FULL}
		answer, err = pb.NewSchemaServiceClient(c.conn).GetSchema(dial.Routed(ctx, "name", request.Name), request)
		return err
	})
	if err != nil {
		return nil, c.explain(err, id.String(), "pubsub.schemas.get")
	}
	s, err := c.parse(id.Name, answer)
	if err == nil {
		c.cache.Put(id, s)
	}
	return s, err
}

func (c *Client) parse(name string, answer *pb.Schema) (*schema.Schema, error) {
	id := schema.ID{Name: name, Revision: answer.RevisionId}
	if s := c.cache.Get(id); s != nil && id.Revision != "" {
		return s, nil
	}
	s, err := schema.Parse(answer.Definition)
	if err != nil {
		return nil, errs.Permanent(fmt.Errorf("schema %v: %w", id, err))
	}
	c.cache.Put(id, s)
	return s, nil
}

// revisions yields the revisions of a schema, newest first. It lists them only
// if the newest is not enough, since that takes another permission.
func (c *Client) revisions(ctx context.Context, name string) iter.Seq2[*schema.Schema, error] {
	return func(yield func(*schema.Schema, error) bool) {
		newest, err := await(ctx, c, name, func() (*schema.Schema, error) { return c.fetch(schema.ID{Name: name}) })
		if !yield(newest, err) || err != nil {
			return
		}
		all, err := await(ctx, c, "revisions of "+name, func() ([]*pb.Schema, error) { return c.list(name) })
		if err != nil {
			yield(nil, err)
		}
		for _, answer := range all {
			if !yield(c.parse(name, answer)) {
				return
			}
		}
	}
}

// list returns the revisions of a schema, newest first.
func (c *Client) list(name string) (all []*pb.Schema, err error) {
	request := &pb.ListSchemaRevisionsRequest{Name: name, View: pb.SchemaView_FULL}
	for more := true; more && len(all) < schema.CacheSize; more = request.PageToken != "" {
		var page *pb.ListSchemaRevisionsResponse
		err := c.call(name, 0, func(ctx context.Context) (err error) {
			page, err = pb.NewSchemaServiceClient(c.conn).ListSchemaRevisions(dial.Routed(ctx, "name", name), request)
			return err
		})
		if err != nil {
			return nil, c.explain(err, name, "pubsub.schemas.listRevisions")
		}
		all, request.PageToken = append(all, page.Schemas...), page.NextPageToken
	}
	slices.SortStableFunc(all, func(a, b *pb.Schema) int {
		return b.RevisionCreateTime.AsTime().Compare(a.RevisionCreateTime.AsTime())
	})
	return all, nil
}
