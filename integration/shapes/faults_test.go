package shapes

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

// shortLease is the MaxLease that a silence outlasts. It is just above what the slowest shape needs.
const shortLease = 18 * time.Second

// faults happen to a job that runs under traffic, and leave it running.
var faults = map[string]func(*trial){
	"kill":                 func(tr *trial) { tr.job.kill(); tr.job.start() },
	"kill before the acks": func(tr *trial) { tr.killBeforeAcks(); tr.job.start() },
	"kill before the answer": func(tr *trial) {
		tr.killDuring(tr.DropReply(pubsubtest.Publish, pubsubtest.On("rows")))
		tr.job.start()
	},
	"stop":                  func(tr *trial) { tr.job.stop(); tr.job.start() },
	"silence of 2 s":        func(tr *trial) { tr.endure(tr.Silence(), 2*time.Second) },
	"silence of 14 s":       func(tr *trial) { tr.endure(tr.Silence(), 14*time.Second) },
	"silence past MaxLease": func(tr *trial) { tr.endure(tr.Silence(), shortLease+3*time.Second) },
	"refused acks": func(tr *trial) {
		refusal := tr.Refuse(pubsubtest.Acknowledge, codes.Unavailable)
		tr.awaitHit(refusal)
		tr.endure(refusal, 12*time.Second) // longer than a lease
	},
	"backfill": func(tr *trial) { tr.publish(100, between(time.Hour, time.Hour+20*time.Second)) },
}

func (tr *trial) inflict(name string) {
	tr.note("%s", name)
	faults[name](tr)
}

func (tr *trial) endure(f pubsubtest.Fault, d time.Duration) {
	tr.flow(d)
	f.Heal()
	tr.note("healed")
}

func (tr *trial) awaitHit(f pubsubtest.Fault) {
	tr.await("the fault hits a call", func() bool { return f.Hits() > 0 })
}

// killBeforeAcks kills the job when it has written rows, and their acks have not arrived.
// Those of a second source do arrive.
func (tr *trial) killBeforeAcks() {
	tr.killDuring(tr.Refuse(pubsubtest.Acknowledge, codes.Unavailable, pubsubtest.On(inputOf(0))))
}

func (tr *trial) killDuring(f pubsubtest.Fault) {
	tr.awaitHit(f)
	tr.job.kill()
	f.Heal()
}
