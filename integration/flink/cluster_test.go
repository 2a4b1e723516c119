//go:build unix

package flink

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pipelines"
)

// poolVariable makes the test binary a worker pool on the address that it holds.
const poolVariable = "BEAMPUBSUB_TEST_POOL"

func TestMain(m *testing.M) {
	if addr, submitter := os.Getenv(poolVariable), os.Getenv(submitterVariable); addr != "" || submitter != "" {
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // until the test has gone
			stop()
		}()
		var err error
		if addr != "" {
			err = pipelines.ServeWorkers(ctx, addr, pipelines.ShutdownTimeout(poolBudget), pipelines.ServeMetrics("127.0.0.1:0"))
		} else {
			err = submitShapes(ctx, strings.Split(submitter, ","))
		}
		if stop(); err != nil {
			log.Fatalf("%+v", err)
		}
		return
	}
	status := m.Run()
	if err := shared.stop(status == 0); err != nil {
		log.Print(err)
		status = 1
	}
	os.Exit(status)
}

// cluster is "beampubsub flink", run as a user would run it.
type cluster struct {
	JobEndpoint     string
	RESTURL         string
	TaskManagerPIDs []int
	WorkerPoolHosts []string

	binary, dir string
	cmd         *exec.Cmd
}

var (
	shared      cluster
	startShared sync.Once
	sharedErr   error
)

// sharedCluster returns the one cluster, so tests that use it cannot be parallel.
func sharedCluster(t *testing.T) *cluster {
	t.Helper()
	if os.Getenv("BEAMPUBSUB_FLINK") == "" && os.Getenv("CI") == "" {
		t.Skip("set BEAMPUBSUB_FLINK=1 to run on Flink; it needs a JDK, Maven, pip and Google's emulator")
	}
	binary := testbinary.Path(t)
	startShared.Do(func() {
		if shared.dir, sharedErr = os.MkdirTemp("", "beampubsub-flink-test-"); sharedErr == nil {
			shared.binary = binary
			sharedErr = shared.start("--job-port", "0", "--rest-port", "0")
		}
	})
	if sharedErr != nil {
		t.Fatal(sharedErr)
	}
	return &shared
}

func (c *cluster) start(flags ...string) error {
	complaints, err := os.Create(filepath.Join(c.dir, "stderr"))
	if err != nil {
		return err
	}
	defer complaints.Close()
	cmd := exec.Command(c.binary, append([]string{"flink", "--dir", c.dir}, flags...)...)
	cmd.Stderr, cmd.SysProcAttr = complaints, endsWithTheTest()
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // To Linux a process's parent is the thread that started it.
		started <- cmd.Start()
		select {}
	}()
	if err := <-started; err != nil {
		return err
	}
	line, err := bufio.NewReader(stdout).ReadBytes('\n')
	if err != nil {
		return fmt.Errorf("the cluster did not start (%w):\n%s", cmd.Wait(), c.stderr())
	}
	c.cmd = cmd
	return json.Unmarshal(line, c)
}

// killAndRestart leaves the cluster only its directory, from which it takes its ports again.
func (c *cluster) killAndRestart() error {
	if err := c.cmd.Process.Kill(); err != nil { // Its Java processes halt at once without it.
		return err
	}
	_ = c.cmd.Wait() // It reports the kill.
	c.cmd = nil
	return c.start()
}

func (c *cluster) stderr() string {
	text, _ := os.ReadFile(filepath.Join(c.dir, "stderr"))
	return string(text)
}

// stop also checks that a signal ends the command cleanly, and its processes with it.
func (c *cluster) stop(passed bool) error {
	if c.cmd == nil {
		return nil
	}
	if err := c.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	if err := c.cmd.Wait(); err != nil {
		return fmt.Errorf("stopping the cluster: %w\n%s", err, c.stderr())
	}
	for i := range c.TaskManagerPIDs {
		if syscall.Kill(c.taskManager(i), 0) == nil {
			return fmt.Errorf("task manager %d outlived the cluster", i)
		}
	}
	if !passed {
		return fmt.Errorf("the cluster's logs are in %s", c.dir)
	}
	return os.RemoveAll(c.dir)
}

// taskManager returns the process ID of a task manager, or of its latest replacement.
func (c *cluster) taskManager(i int) int {
	pid := c.TaskManagerPIDs[i]
	replaced := regexp.MustCompile(fmt.Sprintf(`taskmanager-%d was killed, and is now process (\d+)`, i))
	for _, match := range replaced.FindAllStringSubmatch(c.stderr(), -1) {
		pid, _ = strconv.Atoi(match[1])
	}
	return pid
}

func fetch(t *testing.T, method, url string) []byte {
	t.Helper()
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func post(t *testing.T, url, body string) {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusAccepted {
		t.Fatalf("%s: %s", url, response.Status)
	}
}

func ask[T any](t *testing.T, c *cluster, path string) (answer T) {
	t.Helper()
	if err := json.Unmarshal(fetch(t, http.MethodGet, c.RESTURL+path), &answer); err != nil {
		t.Fatal(err)
	}
	return answer
}

// whole reports whether both task managers are there, with all of their slots free.
func (c *cluster) whole(t *testing.T) bool {
	overview := ask[struct {
		TaskManagers int
		Total        int `json:"slots-total"`
		Free         int `json:"slots-available"`
	}](t, c, "/overview")
	return overview.TaskManagers == len(c.TaskManagerPIDs) && overview.Free == overview.Total
}

// liveJobs returns the REST paths of the jobs that have not ended.
func (c *cluster) liveJobs(t *testing.T) (paths []string) {
	for _, job := range ask[struct{ Jobs []struct{ ID, Status string } }](t, c, "/jobs").Jobs {
		if job.Status != "FINISHED" && job.Status != "CANCELED" && job.Status != "FAILED" {
			paths = append(paths, "/jobs/"+job.ID)
		}
	}
	return paths
}

// progress returns how many checkpoints the live job has completed, and how often it has failed.
func (c *cluster) progress(t *testing.T) (checkpoints, failures int) {
	for _, job := range c.liveJobs(t) {
		checkpoints += ask[struct{ Counts struct{ Completed int } }](t, c, job+"/checkpoints").Counts.Completed
		failures += len(ask[struct{ ExceptionHistory struct{ Entries []struct{} } }](t, c, job+"/exceptions").ExceptionHistory.Entries)
	}
	return checkpoints, failures
}
