package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/client/registry"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/schema"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/residue"
)

// loggedUndecodable is how many messages that cannot be decoded get a log line.
const loggedUndecodable = 10

// toSchema encodes plain JSON as a topic wants it. It outlives restarts.
type toSchema struct {
	given   schema.Bound
	writing atomic.Pointer[registry.Writing]
}

// prepare gets the schema before any line is read, so that no line is blamed
// for the lack of it.
func (t *toSchema) prepare(a *attempt, p *publisher.Publisher, to publisher.Config, given *connector.Schema) (err error) {
	if given != nil {
		if t.given.Schema == nil {
			t.given, err = schema.ParseGiven(*given)
		}
		return errs.Permanent(err)
	}
	client, err := registry.Open(to.Connection, cmp.Or(to.DeliveryTimeout, publisher.DefaultDeliveryTimeout))
	if err != nil {
		return err
	}
	a.closeSchemaClient(client, to.Topic)
	p.Rewrite = client.Rewrite
	writing := client.Writing(to.Topic, nil)
	switch wanted, err := writing.Wanted(a.stopping); {
	case a.stopping.Err() != nil:
		return errors.New("stopped before the topic's schema was fetched")
	case err != nil:
		return err
	case wanted.Unasked:
		return fmt.Errorf("%w; or give the schema with --schema and --schema-encoding", wanted.Unknown)
	case wanted.Unknown != nil:
		return fmt.Errorf("%w, or publish the lines as they are, without --format json", wanted.Unknown)
	}
	t.writing.Store(writing)
	return nil
}

// current returns the schema to write by.
func (t *toSchema) current(ctx context.Context) (schema.Bound, error) {
	writing := t.writing.Load()
	if writing == nil {
		return t.given, nil
	}
	wanted, err := writing.Wanted(ctx)
	if err != nil {
		return schema.Bound{}, err
	}
	return wanted.Bound, wanted.Unknown
}

func (t *toSchema) encode(ctx context.Context, plain []byte) ([]byte, error) {
	bound, err := t.current(ctx)
	if err != nil {
		return nil, err
	}
	return bound.FromJSON(plain, bound.Encoding)
}

// fromSchema decodes messages into plain JSON, and counts those that it cannot.
type fromSchema struct {
	subscription string
	reading      *registry.Reading
	undecodable  atomic.Int64
	partial      atomic.Int64
}

func (f *fromSchema) prepare(a *attempt, from subscriber.Config, given *connector.Schema) error {
	f.subscription, f.reading = from.Subscription, &registry.Reading{}
	f.undecodable.Store(0) // A new attempt meets the same messages again.
	if given != nil {
		if _, err := f.reading.Give(*given); err != nil || given.Revision == "" {
			return errs.Permanent(err)
		}
	}
	client, err := registry.Open(from.Connection, registry.DefaultPatience)
	if err != nil {
		return err
	}
	a.closeSchemaClient(client, from.Subscription)
	f.reading.Open = func(context.Context) (*registry.Client, error) { return client, nil }
	return nil
}

// decode replaces the data of m with plain JSON. It returns false if m is at
// fault, and an error if its schema cannot be fetched. A value that its line
// would not hold whole is accepted only with looks, where nothing is acked.
func (f *fromSchema) decode(ctx context.Context, m *connector.Message, looks bool) (ok bool, err error) {
	var plain schema.Plain
	err = f.reading.Read(ctx, m, func(bound schema.Bound) (err error) {
		plain, err = bound.ToJSON(m.Data, bound.Encoding)
		return err
	})
	if _, failedFetch := errors.AsType[*registry.FetchError](err); failedFetch {
		return false, err
	}
	if err == nil && !looks {
		err = plain.Lost
	}
	if err == nil {
		if plain.Lost != nil && f.partial.Add(1) <= loggedUndecodable {
			slog.Warn("a message's line cannot be published as the same value: --format jsonl keeps all", "messageId", m.ID, "why", plain.Lost.Error())
		}
		m.Data = plain.Text
		return true, nil
	}
	metrics.ForSource(f.subscription).Undecodable.Inc()
	if f.undecodable.Add(1) <= loggedUndecodable {
		slog.Warn("a message cannot be decoded whole, and stays in the subscription", "messageId", m.ID, "why", err.Error())
	}
	return false, nil
}

// summary is the error of a run that left messages out.
func (f *fromSchema) summary() error {
	if n := f.undecodable.Load(); n > 0 {
		return fmt.Errorf("%d of the messages could not be decoded whole, and stay in %s: --format jsonl shows them as they are", n, f.subscription)
	}
	return nil
}

func (a *attempt) closeSchemaClient(client *registry.Client, resource string) {
	a.publishers = append(a.publishers, worker.NewCloser(client, residue.SchemaClient, resource))
}
