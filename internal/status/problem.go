package status

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Kind is a sort of problem.
type Kind string

// The kinds of problem. Each of these tends to cause those below it, so that is their order in a report.
const (
	Hang         Kind = "hang"          // A user's step is in one call.
	Unreachable  Kind = "unreachable"   // Pub/Sub or Flink does not answer.
	Outage       Kind = "outage"        // Every call of a user's function fails, or none returns.
	Failure      Kind = "failure"       // The job has just failed.
	NoCheckpoint Kind = "no_checkpoint" // The runner commits nothing.
	Waiting      Kind = "waiting"       // A step waits for something else.

	// With these the job goes on.
	NoRecord    Kind = "no_record" // The progress record is lost, or cannot be written.
	Retrying    Kind = "retrying"
	SlowCall    Kind = "slow_call"
	Standby     Kind = "standby"
	Recovering  Kind = "recovering" // Windows wait for the messages that the last run held.
	LateInput   Kind = "late_input"
	Restarted   Kind = "restarted" // The job has failed, and runs again.
	SilentInput Kind = "silent_input"
)

var (
	blocking = []Kind{Hang, Unreachable, Outage, Failure, NoCheckpoint, Waiting}
	ranked   = append(slices.Clip(blocking), NoRecord, Retrying, SlowCall, Standby, Recovering, LateInput, Restarted, SilentInput)
)

// Blocks reports whether work stands still under such a problem.
func (k Kind) Blocks() bool { return slices.Contains(blocking, k) }

// A Problem is something that whoever is on call should know.
type Problem struct {
	Kind Kind `json:"kind"`
	// What describes the problem in whole sentences. It must not quote a payload.
	What  string    `json:"what"`
	Since time.Time `json:"since"`
	StepID
	Subscription string `json:"subscription,omitempty"`
	Topic        string `json:"topic,omitempty"`
	Stack        string `json:"stack,omitempty"`
}

// Add adds a problem to the report.
func (r *Report) Add(p Problem) { r.Problems = append(r.Problems, p) }

// rankProblems sorts the problems. Where several have the same kind and subject, it
// keeps the oldest.
func (r *Report) rankProblems() {
	slices.SortFunc(r.Problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(slices.Index(ranked, a.Kind), slices.Index(ranked, b.Kind)), a.Since.Compare(b.Since), cmp.Compare(a.What, b.What))
	})
	all, seen := r.Problems, map[Problem]bool{}
	r.Problems = r.Problems[:0]
	for _, p := range all {
		subject := Problem{Kind: p.Kind, StepID: p.StepID, Subscription: p.Subscription, Topic: p.Topic}
		if subject == (Problem{Kind: p.Kind}) {
			subject.What = p.What
		}
		if p.Since = p.Since.UTC(); !seen[subject] {
			seen[subject], r.Problems = true, append(r.Problems, p)
		}
	}
}

// longestQuote bounds an error in a sentence.
const longestQuote = 500

var (
	// rowKey finds the key that a worker adds to the error of a step behind a grouping.
	rowKey = regexp.MustCompile(`\(on key "(?:[^"\\]|\\.)*" in `)
	// encodedElement finds an element that Beam prints when it cannot encode it.
	encodedElement = regexp.MustCompile(`(?s)encoding element .*?( with coder [^\n]*|$)`)
	stackTrace     = regexp.MustCompile(`\sgoroutine \d+ \[`)
)

// Quote returns the start of an error as one line, without the data that Beam or a worker has put in it.
func Quote(err error) string {
	text := stackTrace.Split(err.Error(), 2)[0]
	text = encodedElement.ReplaceAllString(rowKey.ReplaceAllString(text, "(on a row of "), "encoding an element:")
	return fmt.Sprintf("%.*s", longestQuote, strings.Join(strings.Fields(text), " "))
}

// A Flag shows one problem while it is raised. Its zero value is lowered, and any goroutine may use it.
type Flag struct {
	mu      sync.Mutex
	problem Problem
	stop    func() // Nil while it is lowered.
	lapse   *time.Timer
}

// Raise shows p until Lower. Its Since, unless it has one, is when the flag was first raised.
func (f *Flag) Raise(p Problem) { f.RaiseFor(0, p) }

// RaiseFor is Raise for an owner that may end without a word: the flag lowers itself after d.
func (f *Flag) RaiseFor(d time.Duration, p Problem) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stop == nil {
		f.problem.Since, f.stop = time.Now(), Watch(f.addTo)
	}
	p.Since = cmp.Or(p.Since, f.problem.Since)
	f.problem = p
	if f.cancelLapse(); d > 0 {
		f.lapse = time.AfterFunc(d, f.Lower)
	}
}

// Lower takes the problem out of the reports.
func (f *Flag) Lower() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.cancelLapse(); f.stop != nil {
		f.stop()
		f.stop = nil
	}
}

func (f *Flag) cancelLapse() {
	if f.lapse != nil {
		f.lapse.Stop()
	}
}

func (f *Flag) addTo(r *Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r.Add(f.problem)
}
