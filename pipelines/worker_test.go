package pipelines_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/util/grpcx"
	"google.golang.org/grpc"
)

// firstDialKey holds an *atomic.Bool. The first dial under it fails, which is a
// worker's for its job's options.
type firstDialKey struct{}

func init() {
	dial := grpcx.Dial
	grpcx.Dial = func(ctx context.Context, endpoint string, timeout time.Duration) (*grpc.ClientConn, error) {
		if dialed, ok := ctx.Value(firstDialKey{}).(*atomic.Bool); ok && !dialed.Swap(true) {
			return nil, errors.New("the network is down")
		}
		return dial(ctx, endpoint, timeout)
	}
}

func TestAWorkerWithoutItsJobsOptionsFailsAndIsRestarted(t *testing.T) {
	for restarts := range 2 {
		var calls atomic.Int64
		ctx := context.WithValue(t.Context(), firstDialKey{}, new(atomic.Bool))
		err := runStep(ctx, "a", func(string) error { calls.Add(1); return nil }, restarts)
		if failed := strings.Contains(fmt.Sprint(err), "the network is down"); failed != (restarts == 0) || calls.Load() != int64(restarts) {
			t.Errorf("with %d restarts the step was called %d times, and the job gave %v", restarts, calls.Load(), err)
		}
	}
}
