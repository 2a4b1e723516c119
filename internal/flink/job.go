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
)

// pollInterval is how often a stop asks whether it is over.
const pollInterval = 100 * time.Millisecond

// A Job is a job on a cluster.
type Job struct {
	ID      string
	cluster *Cluster
	path    string
}

// A State is a job's, by Flink's name for it.
type State string

// The states that matter here. There are more, all of them passing.
const (
	Initializing State = "INITIALIZING"
	Running      State = "RUNNING"
	Finished     State = "FINISHED"
	Canceled     State = "CANCELED"
	Failed       State = "FAILED"
)

// Ended reports whether the job will never run again.
func (s State) Ended() bool { return s == Finished || s == Canceled || s == Failed }

// State returns the job's state.
func (j *Job) State(ctx context.Context) (State, error) {
	var answer struct{ Status State }
	err := j.cluster.get(ctx, j.path+"/status", &answer)
	return answer.Status, err
}

// A Failure is what made Flink restart the job, or give up.
type Failure struct {
	// Timestamp is in milliseconds, by the job manager's clock.
	Timestamp int64
	// Trace holds the stack traces of all the tasks that failed together.
	Trace string
}

// Failures returns the job's latest failures, oldest first.
func (j *Job) Failures(ctx context.Context) ([]Failure, error) {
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
	var failures []Failure
	for _, entry := range slices.Backward(answer.ExceptionHistory.Entries) {
		traces := []string{entry.Stacktrace}
		for _, other := range entry.ConcurrentExceptions {
			traces = append(traces, other.Stacktrace)
		}
		failures = append(failures, Failure{entry.Timestamp, strings.Join(traces, "\n")})
	}
	return failures, nil
}

// CheckpointsLag is how old an answer of [Job.Checkpoints] may be, with Flink's default cache.
const CheckpointsLag = 3100 * time.Millisecond

// Checkpoints is what a job has stored.
type Checkpoints struct {
	Completed int
	// Latest and Savepoint are the paths of the latest of each kind, or empty.
	Latest, Savepoint string
}

// Checkpoints returns what the job has stored.
func (j *Job) Checkpoints(ctx context.Context) (Checkpoints, error) {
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

// Directory is where the job's checkpoints are kept.
func (j *Job) Directory() string { return strings.TrimSuffix(j.cluster.savepoints, "/") + "/" + j.ID }

// Reached reports whether every operator of every subtask has put out a watermark of at least t.
func (j *Job) Reached(ctx context.Context, t time.Time) (bool, error) {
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
			// Subtasks that have not reported yet are left out of the minimum.
			if metric.Min < float64(t.UnixMilli()) || int(math.Round(metric.Sum/metric.Avg)) < vertex.Parallelism {
				return false, nil
			}
		}
	}
	return len(details.Vertices) > 0, nil
}

// Drain ends the job's input, and returns once all of its windows have fired and it has finished.
func (j *Job) Drain(ctx context.Context) error {
	var trigger struct {
		ID string `json:"request-id"`
	}
	request := struct {
		Drain     bool   `json:"drain"`
		Directory string `json:"targetDirectory"`
	}{true, j.cluster.savepoints}
	if err := j.cluster.call(ctx, http.MethodPost, j.path+"/stop", request, &trigger); err != nil {
		return err
	}
	for {
		var answer struct {
			Status    struct{ ID string }
			Operation struct {
				Location string
				Failure  struct {
					Trace string `json:"stack-trace"`
				} `json:"failure-cause"`
			}
		}
		if err := j.cluster.get(ctx, j.path+"/savepoints/"+url.PathEscape(trigger.ID), &answer); err != nil {
			return err
		}
		if savepoint := answer.Operation.Location; savepoint != "" {
			// Nothing is left in a drained job's savepoint, so no harm is done if it stays.
			_ = j.cluster.call(ctx, http.MethodPost, "/savepoint-disposal", map[string]string{"savepoint-path": savepoint}, nil)
			return nil
		}
		if answer.Status.ID == "COMPLETED" {
			return errors.New(Cause(answer.Operation.Failure.Trace))
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

// Cancel stops the job as it is, and returns the state in which it ended.
func (j *Job) Cancel(ctx context.Context) (State, error) {
	for asked := false; ; {
		state, err := j.State(ctx)
		if state.Ended() || errors.Is(err, ErrUnknown) {
			return state, err
		}
		if !asked {
			err = j.cluster.call(ctx, http.MethodPatch, j.path+"?mode=cancel", nil, nil)
			asked = err == nil
		}
		if expired := pause(ctx); expired != nil {
			if err == nil {
				err = fmt.Errorf("it is still %s", state)
			}
			return state, err
		}
	}
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pollInterval):
		return nil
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
