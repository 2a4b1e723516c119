package source

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/registry"
	"github.com/beampubsub/beampubsub/internal/message/schema"
	"github.com/beampubsub/beampubsub/residue"
)

// DecodeAvro decodes each message of a topic with an Avro schema into a T, by
// the revision and the encoding that the message names. Tag each field of T with
// its name in the schema, as in `avro:"order_id"`. A field that T lacks is
// skipped, and one that the revision lacks takes its default.
//
// Each revision is fetched once, which needs roles/pubsub.viewer on the schema,
// unless [Schema] gives it. A fetch that fails is never the message's fault: an
// outage is waited for, and a missing permission or revision fails the job.
// T and the failures are as for [DecodeJSON].
//
// DecodeAvro panics if an option is wrong.
func DecodeAvro[T any](s beam.Scope, messages beam.PCollection, options ...AvroOption) (values, failures beam.PCollection) {
	cfg, err := newAvroConfig(graphedit.Upstream[*readFn](s, messages), options)
	if err != nil {
		panic(fmt.Sprintf("source.DecodeAvro: %v", err))
	}
	return decode[T](s, "source.DecodeAvro", &decodeFn{Format: avroFormat, Avro: cfg}, messages)
}

// An AvroOption changes where [DecodeAvro] gets schemas.
type AvroOption struct{ apply func(*avroConfig) }

// Schema gives a schema in place of a fetch. With a Revision it serves the
// messages of that revision, and can be given once for each. Without one it
// serves all other messages, so that nothing is fetched.
func Schema(given connector.Schema) AvroOption {
	return AvroOption{func(cfg *avroConfig) { cfg.Given = append(cfg.Given, given) }}
}

// FetchSchemas says how to reach Pub/Sub for schemas. The default is the
// connection of the read that the messages come from.
func FetchSchemas(c connector.Connection) AvroOption {
	return AvroOption{func(cfg *avroConfig) { cfg.Connection = &c }}
}

// avroConfig travels to workers as JSON.
type avroConfig struct {
	Key        string
	Connection *connector.Connection
	Given      []connector.Schema
}

func newAvroConfig(reads []*readFn, options []AvroOption) (_ *avroConfig, err error) {
	cfg := &avroConfig{Key: worker.NewKey()}
	for _, o := range options {
		if o.apply == nil {
			return nil, errors.New("an AvroOption is the zero value: make it with a function of this package")
		}
		o.apply(cfg)
	}
	if _, err := cfg.reading(); err != nil {
		return nil, fmt.Errorf("Schema: %w", err)
	}
	if cfg.Connection == nil && len(reads) > 0 {
		cfg.Connection = &reads[0].Config.Connection
		for _, other := range reads {
			if other.Config.Connection != *cfg.Connection {
				return nil, errors.New("the messages come from reads with different connections: choose one with source.FetchSchemas")
			}
		}
		return cfg, nil
	}
	if cfg.Connection == nil {
		cfg.Connection = &connector.Connection{}
	}
	if *cfg.Connection, err = dial.Resolve(*cfg.Connection); err != nil {
		return nil, fmt.Errorf("FetchSchemas: %w", err)
	}
	return cfg, nil
}

func (cfg *avroConfig) reading() (*registry.Reading, error) {
	r := &registry.Reading{Open: cfg.openClient}
	for _, given := range cfg.Given {
		switch kind, err := r.Give(given); {
		case err != nil:
			return nil, err
		case kind != schema.Avro:
			return nil, fmt.Errorf("the definition is %s: use source.DecodeProto, which needs none", kind)
		}
	}
	return r, nil
}

// openClient returns the worker's one schema client for this transform.
func (cfg *avroConfig) openClient(ctx context.Context) (*registry.Client, error) {
	return worker.Open(ctx, cfg.Key, residue.SchemaClient, errs.Address(*cfg.Connection), func() (*registry.Client, error) {
		return registry.Open(*cfg.Connection, registry.DefaultPatience)
	})
}

// decoder returns a function for one copy of the DoFn.
func (cfg *avroConfig) decoder(t reflect.Type) (func(context.Context, connector.Message) (beam.T, error), error) {
	r, err := cfg.reading()
	return func(ctx context.Context, m connector.Message) (beam.T, error) {
		value := reflect.New(t)
		err := r.Decode(ctx, &m, t, value.Interface())
		return value.Elem().Interface(), err
	}, err
}
