// Package errs sorts errors by what can cure them: a retry, a restart, or only
// a person.
package errs

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
)

var (
	// ErrPermanent matches every error that was marked by [Permanent].
	ErrPermanent = errors.New("a restart cannot mend this failure")
	// ErrNeverAnswered matches the silence of [NeverAnswered]. It is permanent too.
	ErrNeverAnswered = Permanent(errors.New("the endpoint has never answered"))
)

type marked struct {
	error
	kind error
}

func (m marked) Is(target error) bool { return errors.Is(m.kind, target) }

func (m marked) Unwrap() error { return m.error }

// Mark makes err match kind, and leaves its text as it is.
func Mark(err, kind error) error {
	if err == nil {
		return nil
	}
	return marked{err, kind}
}

// Permanent marks err as one that a restart cannot cure.
func Permanent(err error) error { return Mark(err, ErrPermanent) }

// IsPermanent reports whether err was marked by Permanent.
func IsPermanent(err error) bool { return errors.Is(err, ErrPermanent) }

// Retryable reports whether a call that failed with err may succeed if it is
// sent again. The codes are those that Google's client retries for Publish.
// The caller must check its own context first, since that also gives Canceled.
func Retryable(err error) bool {
	s := status.Convert(err)
	switch s.Code() {
	case codes.Unavailable, codes.DeadlineExceeded, codes.ResourceExhausted, codes.Aborted, codes.Canceled, codes.Unknown:
		return true
	case codes.Internal:
		return !strings.Contains(s.Message(), "invalid UTF-8")
	default:
		return false
	}
}

// Explain turns the error of a call on resource, a full name, into one line
// with the fix. It is Permanent if the fault lies in the set-up.
func Explain(err error, resource string, c connector.Connection) error {
	kind, role := "subscription", "roles/pubsub.subscriber"
	if strings.Contains(resource, "/topics/") {
		kind, role = "topic", "roles/pubsub.publisher"
	}
	s := status.Convert(err)
	switch s.Code() {
	case codes.NotFound:
		return Permanent(fmt.Errorf("%s %s does not exist at %s: check the name and the project, or create it", kind, resource, Address(c)))
	case codes.PermissionDenied:
		return Permanent(fmt.Errorf("no permission on %s %s: grant the account %s on it, or check the name and the project, since a wrong one can be denied too (%q)", kind, resource, role, s.Message()))
	case codes.Unauthenticated:
		// Not permanent: gRPC gives this code when a token cannot be refreshed in an outage too.
		return fmt.Errorf("%s %s: the credentials are missing or were not accepted: check them, or run `gcloud auth application-default login` (%q)", kind, resource, s.Message())
	case codes.InvalidArgument, codes.FailedPrecondition, codes.Unimplemented:
		return Permanent(fmt.Errorf("%s %s: %s refused the request (%v: %q)", kind, resource, Address(c), s.Code(), s.Message()))
	default:
		return fmt.Errorf("%s %s at %s: %v: %q", kind, resource, Address(c), s.Code(), s.Message())
	}
}

// NeverAnswered is the Permanent error for an endpoint that has not answered
// once. cause may be nil.
func NeverAnswered(cause error, resource string, c connector.Connection) error {
	if status.Code(cause) == codes.Unauthenticated {
		return Permanent(Explain(cause, resource, c))
	}
	return Mark(fmt.Errorf("%w; if it is slow to start, use pipelines.Wait", NoAnswer(cause, resource, c)), ErrNeverAnswered)
}

// NoAnswer says that a call on resource got no answer. cause may be nil.
func NoAnswer(cause error, resource string, c connector.Connection) error {
	fix := "check the endpoint, the network and the credentials"
	if c.Emulator != "" {
		fix = "check the address, and that the emulator is running"
	}
	detail := ""
	if cause != nil {
		detail = fmt.Sprintf(" (%q)", status.Convert(cause).Message())
	}
	return fmt.Errorf("%s does not answer for %s: %s%s", Address(c), resource, fix, detail)
}

// Address returns the HOST:PORT that c leads to.
func Address(c connector.Connection) string {
	return cmp.Or(c.Emulator, c.Endpoint, "pubsub.googleapis.com:443")
}
