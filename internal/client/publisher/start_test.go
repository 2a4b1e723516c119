package publisher

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// refusingFor fails every call with code until d has passed.
func refusingFor(d time.Duration, code codes.Code) grpc.DialOption {
	until := time.Now().Add(d)
	return grpc.WithUnaryInterceptor(func(ctx context.Context, name string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if time.Now().Before(until) {
			return status.Error(code, "not yet")
		}
		return invoke(ctx, name, request, reply, conn, options...)
	})
}

func TestCredentialsMayFailUntilTheFirstAnswerIsDue(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		f.expectPublished(f.open(refusingFor(contactTimeout-time.Second, codes.Unauthenticated)), "a")
		// Now the endpoint is known to answer.
		f.expectPublished(f.open(refusingFor(time.Second, codes.Unauthenticated)), "b")
	})
	inFakeTime(t, func(t *testing.T, f *fixture) {
		err := f.open(refusingFor(time.Hour, codes.Unauthenticated)).Check(t.Context())
		if !errs.IsPermanent(err) || !strings.Contains(err.Error(), "gcloud auth") {
			t.Errorf("got %v", err)
		}
	})
}

// Dataflow retries a bundle in the same process, and so on the same publisher.
func TestAPublisherThatWasNeverAnsweredTriesAgainLater(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		p := f.open(refusingFor(time.Minute, codes.Unavailable))
		if err := publish(t.Context(), p, []byte("a")); !errs.IsPermanent(err) {
			t.Errorf("got %v", err)
		}
		time.Sleep(time.Minute)
		f.expectPublished(p, "a")
	})
}
