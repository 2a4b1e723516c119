package steps

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/status"
)

// shownAfterEnd is how long a job with no worker stays in the status. A pool cannot tell whether the runner will restart it.
const shownAfterEnd = 2 * time.Minute

// A job has a graph's counts, through all its workers and restarts in this process.
type job struct {
	*Graph
	number   int
	unwatch  func()
	failures *status.Failures // Nil if the job's submitter is in this process, and so shows the failures itself.

	// mu also guards the job's workers and their bundles.
	mu sync.Mutex
	// counts are those of the bundles that have ended.
	counts  counts
	workers map[*Worker]struct{}
	left    time.Time // When a worker last ended.
}

var jobs = struct {
	sync.Mutex
	byID map[string]*job
	made int
}{byID: map[string]*job{}}

// Show puts the graph of a job that this process submits in the status, until hide is called.
func (g *Graph) Show() (hide func()) {
	jobs.Lock()
	defer jobs.Unlock()
	j := newJob(g)
	return func() {
		jobs.Lock()
		defer jobs.Unlock()
		j.remove()
	}
}

// newJob and remove need the lock of jobs.
func newJob(g *Graph) *job {
	jobs.made++
	j := &job{Graph: g, number: jobs.made, counts: counts{}, workers: map[*Worker]struct{}{}}
	j.unwatch, jobs.byID[g.ID] = status.Watch(j.addTo), j
	return j
}

func (j *job) remove() {
	if j.unwatch(); jobs.byID[j.ID] == j {
		delete(jobs.byID, j.ID)
	}
}

// join adds w to the job of a graph. A job that nobody has shown here was submitted by another process.
func join(g *Graph, w *Worker) *job {
	jobs.Lock()
	defer jobs.Unlock()
	j := jobs.byID[g.ID]
	if j == nil {
		j = newJob(g)
		j.failures = status.WatchFailures()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.workers[w] = struct{}{}
	return j
}

// leave needs the job's lock.
func (j *job) leave(w *Worker) {
	delete(j.workers, w)
	if j.left = time.Now(); j.failures != nil {
		time.AfterFunc(shownAfterEnd, j.removeIfEnded)
	}
}

func (j *job) removeIfEnded() {
	jobs.Lock()
	defer jobs.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.workers) == 0 && time.Since(j.left) >= shownAfterEnd {
		j.remove()
		j.failures.Close()
	}
}

func (j *job) addTo(r *status.Report) {
	j.mu.Lock()
	total, ran := maps.Clone(j.counts), len(j.workers)+len(j.counts) > 0
	var stalls []stall
	for w := range j.workers {
		for _, b := range w.bundles {
			b.addCountsTo(total)
			if b.stall.stack != nil {
				stalls = append(stalls, b.stall)
			}
		}
	}
	j.mu.Unlock()
	if !ran {
		return // A standby, or a submitter whose workers are elsewhere.
	}
	steps := j.describe(total)
	for i := range steps {
		steps[i].Job = j.number
	}
	for _, s := range stalls {
		if !s.onRunner() {
			r.AddCall(s.stepID(j), s.since)
		}
		if r.Time.Sub(s.since) >= status.LongCall {
			r.Add(s.problem(j, r.Time))
		}
	}
	r.Steps = slices.Concat(r.Steps, steps)
}

// stepID returns the ID of the step with an index, or for -1 an ID with another name.
func (j *job) stepID(step int, otherwise string) status.StepID {
	if step >= 0 {
		otherwise = j.Steps[step].Name
	}
	return status.StepID{Job: j.number, Step: otherwise}
}
