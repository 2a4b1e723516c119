package process

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestASubtaskThatFailuresHoldUpIsLessPatientForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s stalls
		for range 3 {
			if got := s.longestPatience("a"); got != 0 {
				t.Fatalf("within its budget it has %v", got)
			}
			s.add("a", time.Minute)
		}
		if spent, other := s.longestPatience("a"), s.longestPatience("b"); spent != shortPatience || other != 0 {
			t.Errorf("it has %v, and another subtask %v", spent, other)
		}
		if time.Sleep(checkpointTimeout + time.Second); s.longestPatience("a") != 0 { //nolint:forbidigo // The clock is synctest's.
			t.Error("its patience has not come back")
		}
	})
}
