package shapes

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// These are the directed trials of IDAttribute.

// duplicatesThroughAKill has a producer repeat events that are acked, written and
// still open. The copies arrive while the dead process's leases hide the first ones.
func duplicatesThroughAKill(t *testing.T) {
	sh := slidingSums
	sh.ByID = true
	tr := newTrial(t, 0, sh)
	tr.begin(withStragglers)
	tr.killBeforeAcks()
	tr.publishAgain()
	tr.job.start()
	tr.finish()
	tr.wantTrueTable()
}

// firstCopiesGone purges what a stop has handed back, and publishes it again. The record still has its IDs.
func firstCopiesGone(t *testing.T) {
	sh := fixedSums
	sh.ByID, sh.Copies, sh.WatermarkDelay = true, true, 10*time.Minute // No window closes before the last stop.
	tr := newTrial(t, 0, sh)
	tr.publish(10, onTime)
	for run := range 2 {
		if tr.shape.FireAtStop = run == 1; run == 1 {
			tr.callOnInput("seek", `{"time": "2200-01-01T00:00:00Z"}`)
			tr.publishAgain()
			tr.uncopied() // It takes in the first run's.
			clear(tr.copied)
		}
		tr.job.start()
		tr.await("all is read", func() bool { return len(tr.uncopied()) == 0 || tr.stats().Backlog == 0 })
		tr.job.stop()
	}
	tr.wantTrueTable()
}

// briefRunsAfterAKill has a stop during the wait at a start, and then a run that ends
// when it is idle. Neither may forget an ID while a copy is still in the subscription.
func briefRunsAfterAKill(t *testing.T) {
	sh := fixedSums
	sh.ByID, sh.Copies, sh.FireAtStop, sh.WatermarkDelay = true, true, true, 10*time.Minute
	tr := newTrial(t, 0, sh)
	tr.publish(10, onTime)
	tr.job.start()
	tr.await("the record lists them", func() bool {
		records, _ := filepath.Glob(filepath.Join(tr.job.stateDir, "*", progress.FileName))
		return slices.ContainsFunc(records, func(path string) bool {
			record, _ := os.ReadFile(path) // It may be in the middle of being replaced.
			return bytes.Contains(record, []byte(`"ids":`))
		})
	})
	tr.job.kill()
	tr.publishAgain()
	tr.publish(1, onTime)
	tr.job.start()
	tr.await("the new events are read", func() bool { return !slices.Contains(tr.uncopied(), 21) })
	tr.job.stop()

	tr.shape.StopWhenIdle = time.Second
	tr.job.start()
	if status, left := tr.job.process.Wait(patience).Status, tr.stats().Backlog; status != 0 || left > 0 {
		t.Errorf("the last run ended with status %d, and left %d messages", status, left)
	}
	tr.wantTrueTable()
}
