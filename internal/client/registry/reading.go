package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/schema"
)

// FetchError says that a schema could not be fetched, or that two revisions
// could not be told apart. It is never the fault of the message.
type FetchError struct{ Err error }

func (e *FetchError) Error() string { return e.Err.Error() }
func (e *FetchError) Unwrap() error { return e.Err }

// Reading finds the schema of each message that one reader gets, among those
// that it was given or else by a fetch. It is not safe for concurrent use.
type Reading struct {
	// Open returns the client. It is called when something must be fetched.
	Open func(context.Context) (*Client, error)

	given  []givenSchema
	client *Client
	rivals map[stamp]*rivals

	// checked is the latest ID found to be well formed, which saves a regexp a message.
	checked schema.ID
	// assumed is the revision of the first message that was read by the given
	// schema without a Revision.
	assumed string
	warned  bool
}

type givenSchema struct {
	schema.Bound
	revision string
}

// Give adds a schema to use in place of a fetch: for the messages of its
// revision, or without one for all other messages.
func (r *Reading) Give(given connector.Schema) (schema.Kind, error) {
	bound, err := schema.ParseGiven(given)
	if err != nil {
		return "", err
	}
	if _, twice := r.givenFor(given.Revision); twice {
		return "", fmt.Errorf("two schemas have the revision %q", given.Revision)
	}
	r.given = append(r.given, givenSchema{bound, given.Revision})
	return bound.Kind(), nil
}

func (r *Reading) givenFor(revision string) (schema.Bound, bool) {
	for _, g := range r.given {
		if g.revision == revision {
			return g.Bound, true
		}
	}
	return schema.Bound{}, false
}

// Read gives read the schema and the encoding that m was written in. An error is
// m's fault, unless it is a *FetchError.
func (r *Reading) Read(ctx context.Context, m *connector.Message, read func(schema.Bound) error) error {
	return r.read(ctx, m, nil, read)
}

func (r *Reading) read(ctx context.Context, m *connector.Message, agree agreement, read func(schema.Bound) error) error {
	bound, err := r.schemaOf(ctx, m, agree)
	if err != nil {
		return err
	}
	if err = read(bound); err != nil {
		if older, found := r.olderWriter(m, bound); found {
			return read(older)
		}
	}
	return err
}

func (r *Reading) schemaOf(ctx context.Context, m *connector.Message, agree agreement) (schema.Bound, error) {
	id, encoding := schema.Named(m.Attributes)
	if err := schema.CheckEncoding(encoding); err != nil {
		return schema.Bound{}, err
	}
	if given, ok := r.givenFor(id.Revision); ok && id.Revision != "" {
		given.Encoding = cmp.Or(encoding, given.Encoding)
		return r.writerOf(ctx, m, given, agree, r.givenRivals)
	}
	if given, ok := r.givenFor(""); ok {
		r.warnOfSecondRevision(id)
		return schema.Bound{Schema: given.Schema, Encoding: cmp.Or(encoding, given.Encoding)}, nil
	}
	if id != r.checked || id.Name == "" {
		if err := id.Check(); err != nil {
			return schema.Bound{}, fmt.Errorf("%w: give the schema with source.Schema", err)
		}
		r.checked = id
	}
	client, err := r.open(ctx)
	var s *schema.Schema
	if err == nil {
		s, err = client.Revision(ctx, id)
	}
	if err != nil {
		return schema.Bound{}, fetchError(m, err)
	}
	return r.writerOf(ctx, m, schema.Bound{Schema: s, Encoding: encoding}, agree, func(stamped revision) (*rivals, error) {
		return client.olderRivals(ctx, id.Name, stamped)
	})
}

// Decode reads m into target, which points to a zero t. Its errors are as those of Read.
func (r *Reading) Decode(ctx context.Context, m *connector.Message, t reflect.Type, target any) error {
	// Two revisions agree if both decode m to the same t. They may differ in a
	// field that t lacks, or has under both names.
	agree := func(a, b *schema.Schema, e connector.Encoding) bool {
		byA, byB := reflect.New(t).Interface(), reflect.New(t).Interface()
		return r.decode(ctx, m, schema.Bound{Schema: a, Encoding: e}, t, byA) == nil &&
			r.decode(ctx, m, schema.Bound{Schema: b, Encoding: e}, t, byB) == nil && reflect.DeepEqual(byA, byB)
	}
	return r.read(ctx, m, agree, func(bound schema.Bound) error { return r.decode(ctx, m, bound, t, target) })
}

func (r *Reading) decode(ctx context.Context, m *connector.Message, bound schema.Bound, t reflect.Type, target any) (err error) {
	decoder := bound.KnownDecoder(t)
	if decoder == nil {
		if decoder, err = bound.NewDecoder(t, r.revisionsBeside(ctx, bound.Schema, m.Attributes)); err != nil {
			return fetchError(m, err)
		}
	}
	return decoder.Decode(m.Data, bound.Encoding, target)
}

// revisionsBeside yields other revisions than s: the given schemas, the last
// first, and then the service's, unless a schema was given for all revisions.
// If s was given, a denial by the service is no error.
func (r *Reading) revisionsBeside(ctx context.Context, s *schema.Schema, attributes map[string]string) iter.Seq2[*schema.Schema, error] {
	return func(yield func(*schema.Schema, error) bool) {
		fetched := true
		for _, g := range slices.Backward(r.given) {
			if fetched = fetched && g.Schema != s; !yield(g.Schema, nil) {
				return
			}
		}
		id, _ := schema.Named(attributes)
		if _, forAll := r.givenFor(""); forAll || id.Check() != nil {
			return
		}
		client, err := r.open(ctx)
		if err != nil {
			return // No credentials. That is no error, since s was given: a fetch would have opened the client.
		}
		for other, err := range client.revisions(ctx, id.Name) {
			if !fetched && errs.IsPermanent(err) || !yield(other, err) {
				return
			}
		}
	}
}

func (r *Reading) open(ctx context.Context) (_ *Client, err error) {
	if r.client == nil {
		r.client, err = r.Open(ctx)
	}
	return r.client, err
}

// warnOfSecondRevision warns once if one given schema reads messages of two
// revisions, since binary data does not show that it was misread.
func (r *Reading) warnOfSecondRevision(id schema.ID) {
	if r.assumed = cmp.Or(r.assumed, id.Revision); r.assumed != id.Revision && id.Revision != "" && !r.warned {
		r.warned = true
		logs.Warn("messages of two revisions are read by one given schema, which may misread them: give each revision, or let them be fetched",
			"first", fmt.Sprintf("%.100s", r.assumed), "second", fmt.Sprintf("%.100s", id.Revision))
	}
}

func fetchError(m *connector.Message, err error) error {
	if errors.Is(err, errs.ErrPermanent) {
		return &FetchError{fmt.Errorf("the schema of message %q: %w; or give the schema with source.Schema", m.ID, err)}
	}
	return &FetchError{fmt.Errorf("the schema of message %q: %w", m.ID, err)}
}
