package source

import (
	"context"
	"fmt"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/statedir"
)

// SeekToTime marks the messages of a subscription that were published before t
// as acked, and those after it that are still retained as not. Call it before
// the job: it is no option of [Read], since every restart would repeat it.
//
// It resets the progress records of the subscription's jobs: at once in the state
// folder that the environment gives, and in one that pipelines.StateDir gives when
// this process runs the job. It leaves the record of a running job, with a warning.
func SeekToTime(ctx context.Context, c connector.Connection, subscription string, t time.Time) error {
	return seek(ctx, c, &pubsubpb.SeekRequest{Subscription: subscription, Target: &pubsubpb.SeekRequest_Time{Time: timestamppb.New(t)}})
}

// SeekToSnapshot is [SeekToTime] for a snapshot, projects/PROJECT/snapshots/NAME.
func SeekToSnapshot(ctx context.Context, c connector.Connection, subscription, snapshot string) error {
	if _, err := names.Snapshot("", snapshot); err != nil {
		return err
	}
	return seek(ctx, c, &pubsubpb.SeekRequest{Subscription: subscription, Target: &pubsubpb.SeekRequest_Snapshot{Snapshot: snapshot}})
}

func seek(ctx context.Context, c connector.Connection, request *pubsubpb.SeekRequest) error {
	if _, err := names.Subscription("", request.Subscription); err != nil {
		return err
	}
	c, err := dial.Resolve(c)
	if err != nil {
		return err
	}
	err = administer(ctx, c, request.Subscription, func(ctx context.Context, client pubsubpb.SubscriberClient) error {
		_, err := client.Seek(ctx, request)
		return err
	})
	if err == nil {
		return statedir.Sought(statedir.Subscription{Endpoint: errs.Address(c), Name: request.Subscription})
	}
	missing := request.Subscription
	if snapshot := request.GetSnapshot(); snapshot != "" && status.Code(err) == codes.NotFound {
		missing += " or snapshot " + snapshot
	}
	return fmt.Errorf("cannot seek: %w", errs.Explain(err, missing, c))
}
