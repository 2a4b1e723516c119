package launch

import (
	"context"
	"errors"
	"fmt"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/statedir"
)

// withState calls run once this process has the job's part of the state folder,
// and plan reads the subscriptions that are noted there. A standby that is stopped never calls it.
func withState(ctx context.Context, plan *ackplan.Plan, dir string, run func(*statedir.Job) error) error {
	var subscriptions []statedir.Subscription
	for _, source := range plan.Sources {
		subscriptions = append(subscriptions, source.Subscriptions()...)
	}
	state, err := statedir.Open(ctx, dir, subscriptions, len(plan.Progress.Joins) > 0)
	switch stopped := errors.Is(err, statedir.ErrStandbyStopped); {
	case stopped && plan.AssertsAtEnd:
		return fmt.Errorf("%w, so its assertions were not checked", ErrInterrupted)
	case stopped:
		return nil
	case err != nil:
		return err
	}
	defer state.Close()
	if err := plan.Resume(state.Resumed); err != nil {
		return err
	}
	return run(state)
}
