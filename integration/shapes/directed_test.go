package shapes

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

// directed are the trials for what no seed reaches.
var directed = map[string]func(*testing.T){
	"old data":           oldData,
	"retry policy":       retryPolicy,
	"count":              countThroughKills,
	"one part":           onePartThroughStops,
	"join behind timers": joinBehindTimers,
	"tagged timers":      taggedTimers,
	"late for a timer":   lateForATimer,
	"no blind wait":      noBlindWait,
	"leases past a stop": leasesPastAStop,
	"duplicates":         duplicatesThroughAKill,
	"first copies gone":  firstCopiesGone,
	"brief runs":         briefRunsAfterAKill,
	"seek":               seekBack,
	"dead-letter policy": deploysUnderADeadLetterPolicy,
	"no record":          noRecord,
	"restored record":    restoredRecord,
	"copied record":      copiedRecord,
	"two replicas":       twoReplicas,
	"crash of a replica": crashOfAReplica,
}

var (
	fixedSums   = plain(write{fixed(4)})
	slidingSums = plain(write{sliding(2, 6)})
)

// oldData has a backlog that is hours out of order, then old events after an idle
// spell, then a producer that is minutes behind another.
func oldData(t *testing.T) {
	tr := newTrial(t, 0, fixedSums)
	tr.publishAs(100, between(time.Minute, 5*time.Hour), true)
	tr.job.start()
	tr.awaitAllAcked()
	tr.publish(1, onTime)
	tr.awaitAllAcked() // Only idleness can have closed that window.
	tr.publish(50, between(10*time.Minute, 11*time.Minute))
	tr.awaitAllAcked()
	tr.startTraffic(onTime, between(3*time.Minute, 3*time.Minute+time.Second))
	tr.flow(10 * time.Second)
	tr.finish()
	tr.wantTrueTable()
}

// retryPolicy has a dead process's messages come back long after their leases have ended.
func retryPolicy(t *testing.T) {
	tr := newTrial(t, 0, fixedSums, pubsubtest.RetryPolicy(15*time.Second, 20*time.Second))
	tr.begin(withStragglers)
	tr.inflict("kill before the acks")
	tr.awaitAcks()
	tr.finish()
	tr.wantTrueTable()
}

func countThroughKills(t *testing.T) {
	sh := fixedSums
	sh.Grouping = "count"
	tr := newTrial(t, 0, sh)
	tr.begin(withStragglers)
	for range 2 {
		tr.inflict("kill before the acks")
		tr.awaitAcks()
	}
	tr.finish()
	tr.wantTrueTable()
}

func onePartThroughStops(t *testing.T) {
	wantOnePart(t, plain(write{fixed(2)}, write{sliding(2, 6)}), "stop", "stop")
}

// joinBehindTimers is killed when the timers of one side have fired, and those of the other have not.
func joinBehindTimers(t *testing.T) {
	sh := plain(write{fixed(1)})
	sh.Grouping, sh.Sources, sh.Steps = "join", 2, []string{"held timer"}
	wantOnePart(t, sh, "kill before the answer", "kill before the acks")
}

// taggedTimers has a step that gets all its messages at once after a restart, and so in another order to its timers.
func taggedTimers(t *testing.T) {
	sh := slidingSums
	sh.Steps = []string{"tagged timers"}
	wantOnePart(t, sh, "stop", "kill before the acks")
}

// lateForATimer adds events to timers whose output is written, and comes again.
func lateForATimer(t *testing.T) {
	sh := slidingSums
	sh.Steps = []string{"tagged timers"}
	tr := newTrial(t, 0, sh)
	tr.begin(onTime)
	tr.flow(6 * time.Second)
	tr.endTraffic()
	tr.job.kill()
	tr.publish(40, between(0, 10*time.Second))
	tr.job.start()
	tr.finish()
	tr.wantNoneTooLow()
}

func wantOnePart(t *testing.T, sh shape, faults ...string) {
	sh.WatermarkDelay = safeDelay
	tr := newTrial(t, 0, sh)
	tr.begin(onTime)
	for _, name := range faults {
		tr.inflict(name)
		tr.awaitAcks()
	}
	tr.finish()
	for c, rows := range tr.wantTrueTable() {
		if len(rows) > 1 {
			t.Errorf("%v was written in parts: %+v", c, rows)
		}
	}
}

// noBlindWait has windows so long that leases are granted for 10 minutes. A start
// that waited those out would write no short window within the trial's patience.
func noBlindWait(t *testing.T) {
	sh := plain(write{fixed(2)}, write{fixed(3600)})
	sh.MaxLease = 2 * time.Hour
	tr := newTrial(t, 0, sh)
	for run := range 2 {
		tr.shape.FireAtStop = run == 1
		tr.job.start()
		tr.await("the job reads", func() bool { return tr.stats().OpenStreams > 0 })
		tr.publish(10, onTime)
		tr.await("the short windows are written", func() bool {
			kept, _ := upsert(tr.rows()) // The verdict reports its error.
			events, _ := tr.input.snapshot()
			return len(plain(sh.Writes[0]).truth(events).minus(kept.combine())) == 0
		})
		tr.job.stop()
	}
	tr.wantTrueTable()
}

// seekBack replays all behind the job's back. The second run's rows alone must give the table.
func seekBack(t *testing.T) {
	tr := newTrial(t, 0, fixedSums, pubsubtest.RetainAcked())
	tr.begin(withStragglers)
	tr.finish()
	tr.wantTrueTable()
	tr.published = nil

	tr.callOnInput("seek", `{"time": "2000-01-01T00:00:00Z"}`)
	tr.job.start()
	tr.finish()
	tr.wantTrueTable()
}

// leasesPastAStop hides what a clean stop handed back for one more lease, as a
// stream does that an outage has cut off.
func leasesPastAStop(t *testing.T) {
	tr := newTrial(t, 0, slidingSums)
	tr.begin(onTime)
	tr.job.stop()
	tr.callOnInput("pull", `{"maxMessages": 1000}`)
	tr.job.start()
	tr.awaitAcks()
	tr.finish()
	tr.wantTrueTable()
}

// callOnInput calls a method of the first source's subscription, as another client.
func (tr *trial) callOnInput(method, body string) {
	reply, err := http.Post("http://"+tr.Addr()+"/v1/"+subscriptions+inputOf(0)+":"+method, "application/json", strings.NewReader(body))
	tr.check(err)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		tr.t.Fatalf("the %s was answered with %s", method, reply.Status)
	}
}

// deploysUnderADeadLetterPolicy stops the job more often within a window than a message has attempts.
func deploysUnderADeadLetterPolicy(t *testing.T) {
	sh := plain(write{fixed(600)})
	sh.Copies = true // They show what the job has read.
	tr := newTrial(t, 0, sh, pubsubtest.DeadLetterPolicy("dead", 5))
	for run := range 8 {
		tr.shape.FireAtStop = run == 7
		tr.publish(20, onTime)
		tr.job.start()
		tr.await("all is read", func() bool { return len(tr.uncopied()) == 0 })
		tr.job.stop()
	}
	if stats := tr.stats(); stats.DeadLettered > 0 || stats.Backlog > 0 {
		t.Errorf("%d healthy messages were dead-lettered, and %d are left", stats.DeadLettered, stats.Backlog)
	}
	tr.wantTrueTable()
}

// noRecord gives each run a new disk. It shows that the oracle sees what the record prevents.
func noRecord(t *testing.T) {
	tr := newTrial(t, 0, slidingSums)
	tr.begin(withStragglers)
	for range 2 {
		tr.killBeforeAcks()
		tr.job.stateDir = t.TempDir()
		tr.job.start()
		tr.awaitAcks()
	}
	tr.finish()
	if _, surplus := tr.wantNoneTooLow(); len(surplus) == 0 {
		t.Error("the oracle found no difference, though rows were written again without a record")
	}
}

func (tr *trial) copyOf(stateDir string) string {
	dir := tr.t.TempDir()
	tr.check(os.CopyFS(dir, os.DirFS(stateDir)))
	return dir
}

func restoredRecord(t *testing.T) {
	tr := newTrial(t, 0, slidingSums)
	tr.begin(withStragglers)
	tr.killBeforeAcks()
	backup := tr.copyOf(tr.job.stateDir)
	tr.job.start()
	tr.awaitAcks()
	tr.killBeforeAcks()
	tr.job.stateDir = backup
	tr.job.start()
	tr.awaitAcks()
	tr.finish()
	tr.wantNoneTooLow()
}

func copiedRecord(t *testing.T) {
	tr := newTrial(t, 0, slidingSums)
	tr.begin(withStragglers)
	tr.killBeforeAcks()
	twin := tr.newReplica()
	twin.stateDir = tr.copyOf(tr.job.stateDir)
	twin.start()
	tr.job.start()
	tr.awaitAcks()
	tr.finish()
	tr.wantNoneTooLow()
}

// beginTwo starts two replicas on two disks, and waits until both have written to one cell.
func (tr *trial) beginTwo() {
	tr.newReplica().start()
	tr.begin(withStragglers)
	tr.await("the replicas share a window", func() bool {
		runs := map[cell]int{}
		return slices.ContainsFunc(tr.rows(), func(r row) bool {
			run, seen := runs[r.cell()]
			runs[r.cell()] = r.Run
			return seen && run != r.Run
		})
	})
}

func twoReplicas(t *testing.T) {
	tr := newTrial(t, 0, fixedSums)
	tr.beginTwo()
	tr.finish()
	tr.wantTrueTable()
}

func crashOfAReplica(t *testing.T) {
	tr := newTrial(t, 0, slidingSums)
	tr.beginTwo()
	tr.inflict("kill before the acks")
	tr.flow(15 * time.Second) // Both replicas get some of what the dead process held.
	tr.finish()
	tr.wantNoneTooLow()
}
