package worker

import (
	"errors"
	"fmt"
	"testing"

	"github.com/beampubsub/beampubsub/internal/client/errs"
)

func TestAFailureIsFoundAgainInATrace(t *testing.T) {
	for _, c := range []struct {
		err  error
		want string
	}{
		{errors.New("an outage"), "an outage"},
		{errs.Permanent(errors.New("no topic\nmake it")), "no topic; make it"},
		{errors.New("payload" + cannotPass), "payload (a restart cannot help]"},
	} {
		got := FailureIn(fmt.Sprintf("bundle failed:\n\tcaused by: %v goroutine 1\n%v", Fail(c.err), Fail(errors.New("later"))))
		if got.Error() != c.want || errs.IsPermanent(got) != errs.IsPermanent(c.err) {
			t.Errorf("%q came back as %q", c.err, got)
		}
	}
	if got := FailureIn("someone else's error"); got != nil {
		t.Errorf("got %v", got)
	}
}
