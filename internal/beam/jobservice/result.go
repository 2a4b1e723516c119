package jobservice

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/metricsx"
	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/logs"
)

const (
	// metricsTimeout bounds the fetching of one job's metrics.
	metricsTimeout = 10 * time.Second
	endPoll        = 100 * time.Millisecond
)

// A Result is the beam.PipelineResult of the jobs that ran one pipeline, one
// after another. The zero value has none.
type Result struct {
	earlier totals // Of the jobs that Prism has been made to forget.
	jobs    []pastJob
}

type pastJob struct {
	server *Server
	id     string
}

// Add records the job that has this ID on the server, which may be closed later.
// The job before it must have ended.
func (r *Result) Add(s *Server, id string) {
	// Prism would keep every attempt for as long as the process lives.
	if len(r.jobs) == 1 && r.jobs[0].server.prism != nil {
		before := r.jobs[0]
		before.addTo(&r.earlier)
		before.server.prism.forget(before.id)
		r.jobs = nil
	}
	r.jobs = append(r.jobs, pastJob{s, id})
}

// JobID returns the job server's ID of the last job.
func (r *Result) JobID() string {
	if len(r.jobs) == 0 {
		return ""
	}
	return r.jobs[len(r.jobs)-1].id
}

// Metrics returns the metrics of all the jobs together. The last job's are fetched
// only now, so that a stop spends none of its budget on them.
func (r *Result) Metrics() metrics.Results {
	var total totals
	total.add(r.earlier.results().AllMetrics())
	for _, job := range r.jobs {
		job.addTo(&total)
	}
	return total.results()
}

func (j pastJob) addTo(total *totals) {
	found, err := j.metrics()
	if err != nil {
		logs.Warn("the result lacks the metrics of a job", "job", j.id, "error", err)
		return
	}
	total.add(found.AllMetrics())
}

func (j pastJob) metrics() (_ *metrics.Results, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), metricsTimeout)
	defer cancel()
	s := j.server
	if s.memory == nil {
		if s, err = Dial(ctx, s.endpoint); err != nil {
			return nil, err
		}
		defer s.Close()
		if err := s.awaitEnd(ctx, j.id); err != nil {
			return nil, err
		}
	}
	var model *pipepb.Pipeline // Without it, collections have no names.
	if answer, err := s.jobs.GetPipeline(ctx, &jobpb.GetJobPipelineRequest{JobId: j.id}); err == nil {
		model = answer.GetPipeline()
	}
	answer, err := s.jobs.GetJobMetrics(ctx, &jobpb.GetJobMetricsRequest{JobId: j.id})
	if err != nil {
		return nil, fmt.Errorf("the job server at %s does not give them: %s", s.endpoint, status.Convert(err).Message())
	}
	return metricsx.FromMonitoringInfos(model, answer.GetMetrics().GetAttempted(), answer.GetMetrics().GetCommitted()), nil
}

// awaitEnd is for Beam's Java servers, which have metrics only once they have
// seen the job end. Their message stream does not tell of an end that is past.
func (s *Server) awaitEnd(ctx context.Context, id string) error {
	for {
		state, err := s.jobs.GetState(ctx, &jobpb.GetJobStateRequest{JobId: id})
		if err == nil && hasEnded(state.GetState()) {
			return nil
		}
		if err != nil || gax.Sleep(ctx, endPoll) != nil {
			return fmt.Errorf("the job server at %s has not seen it end: %w", s.endpoint, cmp.Or(err, ctx.Err()))
		}
	}
}
