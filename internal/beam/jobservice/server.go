// Package jobservice submits pipelines to a Beam job server, the embedded Prism or a remote one,
// and serves the worker pool that executes them.
//
// It stands in for Beam's own submission, which keeps its settings in global flags, cannot
// pass a runner's options, cannot cancel, and leaves a temporary file behind for each job.
package jobservice

import (
	"context"
	"fmt"
	"math"
	"net"
	"time"

	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// dialTimeout leaves a command time to report a silent job server within 10 s.
const dialTimeout = 8 * time.Second

// A Server is a Beam job server. It is safe for concurrent use.
type Server struct {
	endpoint string
	jobs     jobpb.JobServiceClient
	conn     *grpc.ClientConn  // nil for Prism, which lives as long as the process
	memory   *bufconn.Listener // nil for any server but Prism
	prism    *prismServer      // nil for any server but Prism
}

// Dial connects to the job server at endpoint, a host and port, and checks that it answers.
func Dial(ctx context.Context, endpoint string) (*Server, error) {
	if _, _, err := net.SplitHostPort(endpoint); err != nil {
		return nil, fmt.Errorf("job endpoint %q is not HOST:PORT", endpoint)
	}
	conn, err := connect(ctx, endpoint)
	if err != nil {
		return nil, fmt.Errorf("job endpoint %q: %w", endpoint, err)
	}
	s := &Server{endpoint: endpoint, jobs: jobpb.NewJobServiceClient(conn), conn: conn}

	probe, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if _, err = s.jobs.GetJobs(probe, &jobpb.GetJobsRequest{}); err == nil {
		return s, nil
	}
	s.Close()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	cause := status.Convert(err).Message()
	if status.Code(err) == codes.DeadlineExceeded {
		cause = "silent for " + dialTimeout.String()
	}
	return nil, fmt.Errorf("no Beam job server answers at %q (%s): start one, or correct the job endpoint; "+
		"it is the job server's port, not Flink's REST port", endpoint, cause)
}

// Close lets go of the connection. Jobs go on running, but can no longer be watched.
func (s *Server) Close() {
	if s.conn != nil {
		_ = s.conn.Close() // fails only when already closed
	}
}

// connect makes a connection as Beam's portability services expect it: plain text, with
// messages of any size.
func connect(ctx context.Context, endpoint string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+endpoint, append(opts, dialerOf(ctx),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))...)
}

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

// FlinkJob is what the workers of a job on Flink are told of it.
type FlinkJob struct {
	worker.Options
	// Rows is nil unless the job is exact.
	Rows *rows.Table
	// StableGroups makes the step after each grouping wait for a checkpoint of its input.
	StableGroups bool `json:"-"`
	// Unchained lets a job with one subtask share checkpoints with a job that has several.
	Unchained bool `json:"-"`
}

// flinkJobOption is the runner option that has the [FlinkJob], as JSON.
const flinkJobOption = "beampubsub_job"

// stepsOption is the runner option that has the job's steps.Graph, as JSON.
const stepsOption = "beampubsub_steps"
