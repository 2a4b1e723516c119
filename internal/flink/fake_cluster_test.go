package flink_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/pipelines"
)

// fakeCluster is a job server and a REST API whose jobs run nothing, but leave
// the files that Flink's would. integration/flink checks the same on the real one.
type fakeCluster struct {
	jobpb.UnimplementedJobServiceServer
	t       *testing.T
	dir     string
	flink   pipelines.Flink
	atStop  pipelines.OpenWindows
	inexact bool
	budget  time.Duration
	// failure, if set, is the trace of each job that has failed, and each stop fails with it.
	failure string

	mu sync.Mutex
	// submitted are all jobs so far, and known those since the last restart.
	submitted, known []*fakeJob
	prepared         *jobpb.PrepareJobRequest
	// handingOver is the name of a job that the job server has, and Flink has not.
	handingOver string
	// ownDisk keeps the cluster from seeing the submitter's files.
	ownDisk bool
	// unanswered is how many submissions the job server will lose.
	unanswered int
	// listings is how often Flink was asked for its jobs.
	listings int
}

type fakeJob struct {
	JID, Name, State string

	jobservice.FlinkJob  `json:"-"`
	folder, from, latest string
	checkpoints, polls   int
	drained              bool
}

func newFakeCluster(t *testing.T) *fakeCluster {
	t.Parallel()
	c := &fakeCluster{t: t, dir: t.TempDir(), budget: worker.DefaultBudget}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	jobpb.RegisterJobServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	rest := httptest.NewServer(c)
	t.Cleanup(rest.Close)
	c.flink = pipelines.Flink{JobEndpoint: listener.Addr().String(), RESTURL: rest.URL, JobName: "orders"}
	return c
}

func (c *fakeCluster) do(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *fakeCluster) GetJobs(context.Context, *jobpb.GetJobsRequest) (jobs *jobpb.GetJobsResponse, _ error) {
	c.do(func() {
		jobs = &jobpb.GetJobsResponse{JobInfo: []*jobpb.JobInfo{{JobName: c.handingOver, State: jobpb.JobState_RUNNING}}}
	})
	return jobs, nil
}

func (c *fakeCluster) Prepare(_ context.Context, request *jobpb.PrepareJobRequest) (*jobpb.PrepareJobResponse, error) {
	c.do(func() { c.prepared = request })
	return new(jobpb.PrepareJobResponse), nil
}

func (c *fakeCluster) Run(context.Context, *jobpb.RunJobRequest) (*jobpb.RunJobResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	option := func(name string) string {
		return c.prepared.GetPipelineOptions().GetFields()["beam:option:"+name+":v1"].GetStringValue()
	}
	job := &fakeJob{JID: fmt.Sprint("id", len(c.submitted)), Name: option("job_name"), State: "RUNNING", from: option("savepoint_path")}
	if err := json.Unmarshal([]byte(option("beampubsub_job")), &job.FlinkJob); err != nil {
		return nil, err
	}
	if c.unanswered > 0 {
		c.unanswered--
		return nil, status.Error(codes.Unavailable, "lost")
	}
	if job.folder = option("state_backend_storage_path"); job.folder == "" {
		job.folder = "file://" + c.dir
	}
	job.folder += "/" + job.JID
	c.submitted, c.known = append(c.submitted, job), append(c.known, job)
	return &jobpb.RunJobResponse{JobId: job.JID}, os.MkdirAll(onDisk(job.folder)+"/taskowned", 0o755)
}

func (*fakeCluster) GetMessageStream(_ *jobpb.JobMessagesRequest, stream jobpb.JobService_GetMessageStreamServer) error {
	<-stream.Context().Done()
	return nil
}

func onDisk(url string) string { return strings.TrimPrefix(url, "file://") }

// store writes the job's next checkpoint or savepoint, and deletes its last.
func (c *fakeCluster) store(job *fakeJob, folder string) {
	job.checkpoints++
	metadata := binary.BigEndian.AppendUint64([]byte("\x49\x60\x67\x2d\x00\x00\x00\x04"), uint64(job.checkpoints))
	if os.MkdirAll(onDisk(folder), 0o755) != nil || os.WriteFile(onDisk(folder)+"/_metadata", metadata, 0o644) != nil || os.RemoveAll(onDisk(job.latest)) != nil {
		c.t.Errorf("cannot store %s", folder)
	}
	job.latest = folder
}

func (c *fakeCluster) checkpoint(job *fakeJob) (path string) {
	c.do(func() {
		path = fmt.Sprintf("%s/chk-%d", job.folder, job.checkpoints+1)
		c.store(job, path)
	})
	return path
}

func (c *fakeCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var request struct {
		TargetDirectory string
		Drain           bool
		Savepoint       string `json:"savepoint-path"`
	}
	_ = json.NewDecoder(r.Body).Decode(&request) // Most have no body.
	switch r.URL.Path {
	case "/jobmanager/config":
		fmt.Fprintf(w, `[{"key":"execution.checkpointing.dir","value":%q}]`, "file://"+c.dir)
		return
	case "/jobs/overview":
		c.listings++
		_ = json.NewEncoder(w).Encode(map[string][]*fakeJob{"jobs": append([]*fakeJob{}, c.known...)})
		return
	case "/savepoint-disposal", "/savepoint-disposal/":
		if request.Savepoint != "" && !c.ownDisk {
			_ = os.RemoveAll(onDisk(request.Savepoint))
		}
		fmt.Fprint(w, `{"status":{"id":"COMPLETED"}}`)
		return
	}
	for _, job := range c.known {
		switch path, _ := strings.CutPrefix(r.URL.Path, "/jobs/"+job.JID); path {
		case "/stop":
			c.store(job, request.TargetDirectory+"/savepoint-"+job.JID)
			if job.State, job.drained = "FINISHED", request.Drain; c.failure != "" { // As when a task dies just after the savepoint.
				job.State = "FAILED"
				http.Error(w, c.failure, http.StatusInternalServerError)
				return
			}
		case "/exceptions":
			if job.State == "FAILED" {
				fmt.Fprintf(w, `{"exceptionHistory":{"entries":[{"timestamp":1,"stacktrace":%q}]}}`, c.failure)
				return
			}
		case "", "/status", "/checkpoints", "/savepoints/":
		default:
			continue
		}
		if r.Method == http.MethodPatch {
			job.State = "CANCELED"
		}
		if filepath.Base(r.URL.Path) == "checkpoints" {
			job.polls++
		}
		fmt.Fprintf(w, `{"status":%s,"counts":{"completed":%d},"latest":{"completed":{"external_path":%q}},"operation":{"location":%[3]q}}`,
			map[bool]string{false: `"` + job.State + `"`, true: "{}"}[strings.HasSuffix(r.URL.Path, "/savepoints/")], job.checkpoints, job.latest)
		return
	}
	if filepath.Base(r.URL.Path) == "status" { // As Flink 1.20 answers.
		http.Error(w, `{"errors":["Internal server error.","<Exception on server side:\norg.apache.flink.runtime.messages.FlinkJobNotFoundException: Could not find Flink job"]}`, http.StatusInternalServerError)
		return
	}
	http.NotFound(w, r)
}

func (c *fakeCluster) await(what string, condition func() bool) {
	c.t.Helper()
	for tick, deadline, met := time.Tick(10*time.Millisecond), time.Now().Add(time.Minute), false; !met; <-tick {
		if c.do(func() { met = condition() }); time.Now().After(deadline) {
			c.t.Fatalf("waited a minute for %s", what)
		}
	}
}

// awaitJob returns the nth job that was submitted, from 1, once a supervisor watches it.
func (c *fakeCluster) awaitJob(n int) (job *fakeJob) {
	c.t.Helper()
	c.await(fmt.Sprint("job ", n), func() bool {
		if len(c.submitted) >= n {
			job = c.submitted[n-1]
		}
		return job != nil && job.polls > 0
	})
	return job
}
