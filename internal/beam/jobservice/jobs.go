package jobservice

import (
	"context"
	"fmt"

	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"google.golang.org/grpc/status"
)

// Find looks for a job of that name that the server has taken, and not yet seen end.
func (s *Server) Find(ctx context.Context, name string) (id string, found bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, submitTimeout)
	defer cancel()
	jobs, err := s.jobs.GetJobs(ctx, &jobpb.GetJobsRequest{})
	if err != nil {
		return "", false, fmt.Errorf("the job server at %s does not list its jobs: %s", s.endpoint, status.Convert(err).Message())
	}
	for _, job := range jobs.GetJobInfo() {
		if job.GetJobName() == name && !hasEnded(job.GetState()) {
			return job.GetJobId(), true, nil
		}
	}
	return "", false, nil
}

func hasEnded(state jobpb.JobState_Enum) bool {
	switch state {
	case jobpb.JobState_DONE, jobpb.JobState_FAILED, jobpb.JobState_CANCELLED, jobpb.JobState_UPDATED, jobpb.JobState_DRAINED:
		return true
	default:
		return false
	}
}

// optionKey returns the key under which a job's options have the one of that name.
func optionKey(name string) string { return "beam:option:" + name + ":v1" }

// Runner options of our own, which workers read.
const (
	// SeriesOption is the value of worker.Series.
	SeriesOption = "beampubsub_series"
	// ForeignStreamsOption is worker.Options.ForeignStreams, with spaces between them.
	ForeignStreamsOption = "beampubsub_foreign_streams"
	// standInsOption is set if the job has been through letTimersDrain.
	standInsOption = "beampubsub_stand_ins"
)
