package flink

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/googleapis/gax-go/v2"
)

// pollInterval is how often a stop asks whether it is over.
const pollInterval = 100 * time.Millisecond

// A Handle reaches one job on a cluster.
type Handle struct {
	ID      string
	cluster *Cluster
	path    string
}

// A State is a job's, by Flink's name for it.
type State string

// The states that matter here. Flink has more, but a job only passes through
// those.
const (
	Initializing State = "INITIALIZING"
	Running      State = "RUNNING"
	Finished     State = "FINISHED"
	Canceled     State = "CANCELED"
	Failed       State = "FAILED"
)

// Ended reports whether the job will never run again.
func (s State) Ended() bool { return s == Finished || s == Canceled || s == Failed }

// State returns the job's state, or [ErrUnknown].
func (j *Handle) State(ctx context.Context) (State, error) {
	var answer struct{ Status State }
	err := j.cluster.get(ctx, j.path+"/status", &answer)
	if !errors.Is(err, errNotFound) {
		return answer.Status, err
	}
	jobs, err := j.cluster.list(ctx)
	if err != nil {
		return "", err
	}
	for _, job := range jobs {
		if job.JID == j.ID {
			return job.State, nil
		}
	}
	return "", ErrUnknown
}

// An Exception is what made Flink restart the job, or give up.
type Exception struct {
	// Timestamp is in milliseconds, by the job manager's clock.
	Timestamp int64
	// Trace holds the stack traces of all the tasks that failed together.
	Trace string
}

// Failures returns the job's latest failures, oldest first.
func (j *Handle) Failures(ctx context.Context) ([]Exception, error) {
	var answer struct {
		ExceptionHistory struct {
			Entries []struct {
				Timestamp            int64
				Stacktrace           string
				ConcurrentExceptions []struct{ Stacktrace string }
			}
		}
	}
	if err := j.cluster.get(ctx, j.path+"/exceptions?maxExceptions=4", &answer); err != nil {
		return nil, err
	}
	var failures []Exception
	for _, entry := range slices.Backward(answer.ExceptionHistory.Entries) {
		traces := []string{entry.Stacktrace}
		for _, other := range entry.ConcurrentExceptions {
			traces = append(traces, other.Stacktrace)
		}
		failures = append(failures, Exception{entry.Timestamp, strings.Join(traces, "\n")})
	}
	return failures, nil
}

// CheckpointsLag is how old an answer of [Handle.Checkpoints] may be, with Flink's default cache.
const CheckpointsLag = 3100 * time.Millisecond

// Checkpoints is what a job has stored.
type Checkpoints struct {
	Completed int
	// Latest and Savepoint are the paths of the latest of each kind, or empty.
	Latest, Savepoint string
}

// Checkpoints returns what the job has stored.
func (j *Handle) Checkpoints(ctx context.Context) (Checkpoints, error) {
	type stored struct {
		Path string `json:"external_path"`
	}
	var answer struct {
		Counts struct{ Completed int }
		Latest struct{ Completed, Savepoint stored }
	}
	err := j.cluster.get(ctx, j.path+"/checkpoints", &answer)
	return Checkpoints{answer.Counts.Completed, answer.Latest.Completed.Path, answer.Latest.Savepoint.Path}, err
}

// Reached reports whether every operator of every subtask has put out a watermark of at least t.
func (j *Handle) Reached(ctx context.Context, t time.Time) (bool, error) {
	var details struct {
		Vertices []struct {
			ID          string
			Parallelism int
		}
	}
	if err := j.cluster.get(ctx, j.path, &details); err != nil {
		return false, err
	}
	for _, vertex := range slices.Backward(details.Vertices) { // the last ones lag the most
		path := j.path + "/vertices/" + url.PathEscape(vertex.ID) + "/subtasks/metrics"
		var metrics []struct {
			ID            string
			Min, Sum, Avg float64
		}
		if err := j.cluster.get(ctx, path, &metrics); err != nil {
			return false, err
		}
		var names []string
		for _, metric := range metrics {
			if strings.HasSuffix(metric.ID, ".currentOutputWatermark") {
				names = append(names, metric.ID)
			}
		}
		if len(names) == 0 {
			return false, nil
		}
		query := url.Values{"get": {strings.Join(names, ",")}, "agg": {"min,sum,avg"}}
		if err := j.cluster.get(ctx, path+"?"+query.Encode(), &metrics); err != nil || len(metrics) < len(names) {
			return false, err
		}
		for _, metric := range metrics {
			// The minimum leaves out subtasks that have not reported yet, so count
			// those that have: the sum over the mean.
			if metric.Min < float64(t.UnixMilli()) || int(math.Round(metric.Sum/metric.Avg)) < vertex.Parallelism {
				return false, nil
			}
		}
	}
	return len(details.Vertices) > 0, nil
}

// Stop has the job finish with a savepoint under directory, and returns that
// savepoint. A drain first ends the job's input, so that all its windows fire.
func (j *Handle) Stop(ctx context.Context, drain bool, directory string) (savepoint string, err error) {
	id, err := j.cluster.begin(ctx, j.path+"/stop", struct {
		Drain     bool   `json:"drain"`
		Directory string `json:"targetDirectory"`
	}{drain, directory})
	for err == nil {
		var answer operation
		// The stop goes on whether or not Flink answers, so ask again until the job is gone.
		if err := j.cluster.get(ctx, j.path+"/savepoints/"+id, &answer); err != nil {
			if _, err := j.State(ctx); errors.Is(err, ErrUnknown) {
				return "", err
			}
		}
		switch {
		case answer.Operation.Location != "":
			return answer.Operation.Location, nil
		case answer.completed():
			return "", errors.New(Cause(answer.Operation.Failure.Trace))
		}
		err = gax.Sleep(ctx, pollInterval)
	}
	return "", err
}

// Cancel stops the job as it is, and returns the state in which it ended.
func (j *Handle) Cancel(ctx context.Context) (State, error) {
	for asked := false; ; {
		state, err := j.State(ctx)
		if state.Ended() || errors.Is(err, ErrUnknown) {
			return state, err
		}
		if !asked {
			err = j.cluster.call(ctx, http.MethodPatch, j.path+"?mode=cancel", nil, nil)
			asked = err == nil
		}
		if expired := gax.Sleep(ctx, pollInterval); expired != nil {
			if err == nil {
				err = fmt.Errorf("it is still %s", state)
			}
			return state, err
		}
	}
}

// Cause returns the innermost cause in a Java stack trace, up to its first frame.
func Cause(trace string) string {
	const causedBy = "\nCaused by: "
	if i := strings.LastIndex(trace, causedBy); i >= 0 {
		trace = trace[i+len(causedBy):]
	}
	cause, _, _ := strings.Cut(trace, "\n\t")
	return strings.TrimSpace(cause)
}
