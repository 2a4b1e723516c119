package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/message/bom"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func (a *app) emulator() *cobra.Command {
	var (
		listen, project, encoding string
		plain, ordered, schemas   []string
	)
	cmd := &cobra.Command{
		Use:   "emulator",
		Short: "Serve an in-memory Pub/Sub for development",
		Long: `Serve the embedded broker, over gRPC and REST on one port. It enforces the
service's limits, leases, flow control, ordering and filters, and has Avro and
protobuf schemas, push, retry and dead-letter policies, snapshots and seeks.
It keeps all in memory, and has no TLS, credentials or quotas.

It refuses IAM calls and message transforms.

It stores these without acting on them, and logs that: retention and expiration
periods; exports to BigQuery, Cloud Storage and Bigtable; ingestion; encryption
keys and regions; a push's token. It takes a schema's new revision without
checking that it is compatible, and logs that too.`,
		Example: `  export PUBSUB_EMULATOR_HOST=127.0.0.1:8085 GOOGLE_CLOUD_PROJECT=shop
  beampubsub emulator --create orders:orders-in --schema orders:order.avsc &
  curl -X PUT 127.0.0.1:8085/v1/projects/shop/topics/shipping`,
		RunE: func(*cobra.Command, []string) error {
			project = cmp.Or(projectOr(project), pubsubtest.Project)
			typed, schemaErr := schemaTopics(project, schemas, encoding)
			first, firstErr := resources(project, "--create", plain)
			second, secondErr := resources(project, "--create-ordered", ordered, pubsubtest.Ordered())
			a.task = func(ctx context.Context) error {
				server, err := pubsubtest.Listen(listen, slices.Concat(typed, first, second)...)
				if err != nil {
					return fmt.Errorf("cannot start the emulator: %w", err)
				}
				defer server.Close()
				slog.Info("the emulator is listening", "address", server.Addr(), "project", project)
				<-ctx.Done()
				return nil
			}
			return cmp.Or(schemaErr, firstErr, secondErr, checkListenAddress("--listen", listen))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&listen, "listen", "127.0.0.1:8085", "the `HOST:PORT` to serve on")
	flags.StringArrayVar(&plain, "create", nil, "create `TOPIC:SUBSCRIPTION`, or a TOPIC alone; repeatable")
	flags.StringArrayVar(&ordered, "create-ordered", nil, "create `TOPIC:SUBSCRIPTION` with message ordering; repeatable")
	flags.StringArrayVar(&schemas, "schema", nil, "`TOPIC:FILE` creates a topic with the schema in FILE: protobuf if it ends in .proto, or else Avro; repeatable")
	flags.StringVar(&encoding, "schema-encoding", "binary", "the `ENCODING` of those topics: binary or json")
	flags.StringVar(&project, "project", "", "the project `ID` of short names (default $GOOGLE_CLOUD_PROJECT, or "+pubsubtest.Project+")")
	return cmd
}

func schemaTopics(project string, pairs []string, encodingName string) (created []pubsubtest.Option, err error) {
	encoding, ok := map[string]pubsubtest.Encoding{"binary": pubsubtest.Binary, "json": pubsubtest.JSON}[strings.ToLower(encodingName)]
	if !ok {
		return nil, fmt.Errorf("--schema-encoding is %q; it must be binary or json", encodingName)
	}
	for _, pair := range pairs {
		topic, path, _ := cutPair(pair)
		topic, nameErr := names.Topic(project, topic)
		definition, readErr := bom.ReadFile(path, math.MaxInt64)
		if err := cmp.Or(nameErr, readErr); err != nil {
			return nil, fmt.Errorf("--schema takes TOPIC:FILE: %w", err)
		}
		create := pubsubtest.AvroTopic
		if strings.EqualFold(filepath.Ext(path), ".proto") {
			create = pubsubtest.ProtoTopic
		}
		created = append(created, create(topic, encoding, string(definition)))
	}
	return created, nil
}

func resources(project, flag string, pairs []string, options ...pubsubtest.SubscriptionOption) (created []pubsubtest.Option, err error) {
	for _, pair := range pairs {
		topic, subscription, paired := cutPair(pair)
		if topic, err = names.Topic(project, topic); err == nil && paired {
			subscription, err = names.Subscription(project, subscription)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s takes TOPIC:SUBSCRIPTION: %w", flag, err)
		case paired:
			created = append(created, pubsubtest.Subscription(topic, subscription, options...))
		default:
			created = append(created, pubsubtest.Topic(topic))
		}
	}
	return created, nil
}

// cutPair passes over the colon that a project's ID may have in a full name.
func cutPair(pair string) (topic, subscription string, paired bool) {
	id := max(0, strings.Index(pair, "/topics/"))
	topic, subscription, paired = strings.Cut(pair[id:], ":")
	return pair[:id] + topic, subscription, paired
}
