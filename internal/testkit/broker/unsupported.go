package broker

import (
	"context"
	"log/slog"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A setting that the broker does not act on is refused if it would change what
// subscribers receive. Any other is stored and logged, so that a set-up script
// written for the service still runs.

var errTransforms = status.Error(codes.Unimplemented, "the in-memory broker does not run message transforms: leave them out")

const nothingAgesOut = "retention and expiration periods are stored, but nothing ages out"

func (b *Broker) checkTopicSupport(config *pb.Topic) error {
	if len(config.MessageTransforms) > 0 {
		return errTransforms
	}
	if config.IngestionDataSourceSettings != nil {
		b.logShortfall(slog.LevelWarn, config.Name, "it ingests nothing")
	}
	if config.KmsKeyName != "" || config.MessageStoragePolicy != nil {
		b.logShortfall(slog.LevelWarn, config.Name, "it has no encryption keys and no regions")
	}
	if config.MessageRetentionDuration != nil {
		b.logShortfall(slog.LevelInfo, config.Name, nothingAgesOut)
	}
	return nil
}

// checkSubscriptionSupport takes a subscription whose defaults are filled in.
func (b *Broker) checkSubscriptionSupport(config *pb.Subscription) error {
	if len(config.MessageTransforms) > 0 {
		return errTransforms
	}
	if config.BigqueryConfig != nil || config.CloudStorageConfig != nil || config.BigtableConfig != nil {
		b.logShortfall(slog.LevelWarn, config.Name, "it exports nothing, and serves this as a pull subscription")
	}
	if config.PushConfig.GetOidcToken() != nil {
		b.logShortfall(slog.LevelWarn, config.Name, "a push carries no token")
	}
	ttl := config.ExpirationPolicy.Ttl
	if config.MessageRetentionDuration.AsDuration() != defaultRetention || ttl != nil && ttl.AsDuration() != defaultExpiration {
		b.logShortfall(slog.LevelInfo, config.Name, nothingAgesOut)
	}
	return nil
}

type shortfall struct{ resource, what string }

// logShortfall says, once for each resource, where the broker does less than
// the service. It needs the broker's lock.
func (b *Broker) logShortfall(level slog.Level, resource, what string) {
	if key := (shortfall{resource, what}); !b.logged[key] {
		b.logged[key] = true
		slog.Log(context.Background(), level, "the in-memory broker differs from Pub/Sub: "+what, "resource", resource)
	}
}
