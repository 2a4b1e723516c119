package jobservice

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/apache/beam/sdks/v2/go/container/tools"
	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/jobopts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/beam/steps"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// submitTimeout bounds each step of a submission. A job server that has only just started
// loads most of its classes during the first.
const submitTimeout = time.Minute

// Options say how a job is run.
type Options struct {
	// Name is the job's name on the runner. The default is "beampubsub".
	Name string
	// Pool is the address at which the runner finds a worker pool. If it is empty, the job
	// gets a pool of its own in this process, which ends with it. Leave it empty on Prism,
	// which panics if a pool does not answer.
	Pool string
	// Flink is set for Beam's Flink runner, to whose ways the pipeline is then adapted.
	Flink *FlinkJob
	// Grace is how long a job that is being started is awaited once the context has ended.
	Grace time.Duration
	// Runner holds the runner's own options by their snake-case names, such as
	// "checkpointing_interval". Values are whatever encodes as JSON.
	Runner map[string]any
}

// Submit starts p as a new job; the same pipeline may be submitted any number of times.
// Workers in this process inherit the values of ctx. Its cancellation ends only the
// submission: once Submit has returned a job, stop it with [Submission.Cancel]. An error that
// wraps [ErrDetached] means that the job may start all the same.
func (s *Server) Submit(ctx context.Context, p *beam.Pipeline, opts Options) (_ *Submission, err error) {
	var pool *Pool
	if opts.Pool == "" {
		if pool, err = s.startOwnPool(ctx); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil {
				pool.Close()
			}
		}()
		opts.Pool = pool.Addr()
	}
	request, err := prepareRequest(ctx, p, opts)
	if err != nil {
		return nil, err
	}

	preparing, cancel := context.WithTimeout(ctx, submitTimeout)
	defer cancel()
	prepared, err := s.jobs.Prepare(preparing, request)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, s.refused(err)
	}

	// Giving up halfway through Run would leave a job that nobody can cancel.
	starting, cancel := context.WithTimeout(context.WithoutCancel(ctx), submitTimeout)
	defer cancel()
	if opts.Grace > 0 {
		defer context.AfterFunc(ctx, func() { time.AfterFunc(opts.Grace, cancel) })()
	}
	started, err := s.jobs.Run(starting, &jobpb.RunJobRequest{
		PreparationId:  prepared.GetPreparationId(),
		RetrievalToken: prepared.GetStagingSessionToken(),
	})
	switch status.Code(err) {
	case codes.OK:
	case codes.Canceled, codes.DeadlineExceeded, codes.Unavailable:
		return nil, fmt.Errorf("the job server at %s did not say whether it took the job (%s): %w", s.endpoint, status.Convert(err).Message(), ErrDetached)
	default:
		return nil, s.refused(err)
	}
	if s.memory != nil && pool != nil {
		// Prism asks for its worker even if the job has ended by then, and panics if the
		// pool has gone.
		select {
		case <-pool.asked:
		case <-starting.Done():
		}
	}
	return s.watch(started.GetJobId(), pool), nil
}

// Default returns the value that a remote job server gives to a text option. The
// server shows its defaults only in a job's options, so it is given an empty job,
// which fails harmlessly.
func (s *Server) Default(ctx context.Context, option string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, submitTimeout)
	defer cancel()
	prepared, err := s.jobs.Prepare(ctx, &jobpb.PrepareJobRequest{
		JobName:         "beampubsub-probe",
		Pipeline:        &pipepb.Pipeline{Components: new(pipepb.Components)},
		PipelineOptions: new(structpb.Struct),
	})
	if err != nil {
		return "", s.refused(err)
	}
	probe, err := s.jobs.Run(ctx, &jobpb.RunJobRequest{PreparationId: prepared.GetPreparationId()})
	if err != nil {
		return "", s.refused(err)
	}
	jobs, err := s.jobs.GetJobs(ctx, &jobpb.GetJobsRequest{})
	if err != nil {
		return "", s.refused(err)
	}
	for _, job := range jobs.GetJobInfo() {
		if job.GetJobId() == probe.GetJobId() {
			return job.GetPipelineOptions().GetFields()[optionKey(option)].GetStringValue(), nil
		}
	}
	return "", nil
}

func (s *Server) refused(err error) error {
	return fmt.Errorf("the job server at %s did not take the job: %s", s.endpoint, status.Convert(err).Message())
}

func prepareRequest(ctx context.Context, p *beam.Pipeline, opts Options) (*jobpb.PrepareJobRequest, error) {
	pipeline, err := marshal(ctx, p, opts.Pool)
	if err != nil {
		return nil, err
	}
	name, experiments := cmp.Or(opts.Name, "beampubsub"), append(jobopts.GetExperiments(), "beam_fn_api")
	fields := map[string]any{optionKey("app_name"): name}
	if opts.Flink != nil {
		encoded, err := json.Marshal(opts.Flink)
		if err := cmp.Or(err, adaptToFlink(pipeline, opts.Flink)); err != nil {
			return nil, fmt.Errorf("invalid pipeline: %w", err)
		}
		fields[optionKey(flinkJobOption)] = string(encoded)
	} else if hasTimers(pipeline.GetComponents()) {
		// When Prism splits a slow bundle, the timers in it fire in both halves.
		experiments = append(experiments, "prism_disable_sdf_split")
	}
	if outline := steps.Attached(ctx); outline != nil {
		encoded, err := json.Marshal(outline)
		if err != nil {
			return nil, err
		}
		fields[optionKey(stepsOption)] = string(encoded)
	}
	fields[optionKey("experiments")] = experiments
	for option, value := range opts.Runner {
		fields[optionKey(option)] = value
	}
	options, err := tools.OptionsToProto(fields)
	if err != nil {
		return nil, fmt.Errorf("encoding the runner's options: %w", err)
	}
	return &jobpb.PrepareJobRequest{JobName: name, Pipeline: pipeline, PipelineOptions: options}, nil
}

func hasTimers(components *pipepb.Components) bool {
	for _, transform := range components.GetTransforms() {
		if len(parDoOf(transform).GetTimerFamilySpecs()) > 0 {
			return true
		}
	}
	return false
}

func marshal(ctx context.Context, p *beam.Pipeline, pool string) (*pipepb.Pipeline, error) {
	coders.Schemas.Lock()
	defer coders.Schemas.Unlock()
	edges, _, err := p.Build()
	if err != nil {
		return nil, fmt.Errorf("invalid pipeline: %w", err)
	}
	for _, edge := range edges {
		if edge.External != nil {
			return nil, fmt.Errorf("the pipeline has the cross-language transform %q, whose artifacts only Beam can stage: run it on Dataflow, or in a pipeline of its own that has no source.Read and is started by beamx.Run", edge.External.Urn)
		}
	}
	edges = graphedit.WithOwnCoders(edges)
	if err := coders.Mend(edges); err != nil {
		return nil, errs.Permanent(err)
	}
	env, err := graphx.CreateEnvironment(ctx, graphx.URNEnvExternal, func(context.Context) string { return pool })
	if err != nil {
		return nil, err
	}
	env.Dependencies = nil // a pool already is the binary, so there is nothing to stage
	pipeline, err := graphx.Marshal(edges, &graphx.Options{Environment: env})
	if err != nil {
		return nil, fmt.Errorf("invalid pipeline: %w", err)
	}
	return pipeline, nil
}
