// Package local runs a Flink cluster for Beam on this machine: a job manager, two
// task managers and Beam's job server, each in a process of its own, on loopback.
package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/googleapis/gax-go/v2"
)

const (
	taskManagers = 2
	startTimeout = 3 * time.Minute

	// poolHost is a name that each task manager resolves to a loopback address of its own,
	// so that each can have its own worker pool, as on separate hosts.
	poolHost = "worker-pool"
)

// Config says where a cluster keeps its files, and where it listens.
type Config struct {
	// Dir holds the logs and the checkpoints, which outlive the cluster.
	Dir string
	// Cache is given to [Fetch].
	Cache string
	// A port is a number, [AnyPort] or [UsualPort].
	JobPort, RESTPort int
}

type cluster struct {
	Config
	lib string

	processes       sync.WaitGroup
	taskManagerPIDs [taskManagers]atomic.Int64
}

// Run runs a cluster until ctx ends, which is no error. When the cluster is
// ready, it writes one line of JSON with its addresses to ready.
func Run(ctx context.Context, config Config, ready io.Writer) error {
	c := &cluster{Config: config}
	if err := c.run(ctx, ready); ctx.Err() == nil {
		return err
	}
	return nil
}

func (c *cluster) run(ctx context.Context, ready io.Writer) error {
	release, err := c.claimDir()
	if err != nil {
		return err
	}
	defer release()
	if c.lib, err = Fetch(ctx, c.Cache); err != nil {
		return err
	}
	if err := c.configure(ctx); err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer c.processes.Wait()
	defer fail(nil)
	c.start(ctx, fail)
	a, err := c.awaitReady(ctx)
	if err != nil {
		return err
	}
	if err := json.NewEncoder(ready).Encode(a); err != nil {
		return fmt.Errorf("announcing the cluster: %w", err)
	}
	slog.Info("Flink is ready", "job-endpoint", a.JobEndpoint, "dashboard", a.RESTURL)
	<-ctx.Done()
	return context.Cause(ctx)
}

// An announcement is the line that says that the cluster is ready.
type announcement struct {
	JobEndpoint     string  `json:"jobEndpoint"`
	RESTURL         string  `json:"restURL"`
	TaskManagerPIDs []int64 `json:"taskManagerPIDs"`
	// WorkerPoolHosts says what the name "worker-pool" means to each task manager.
	WorkerPoolHosts []string `json:"workerPoolHosts"`
	Directory       string   `json:"directory"`
}

func poolAddress(taskManager int) string { return fmt.Sprintf("127.0.0.%d", 11+taskManager) }

// start starts every process. They are killed when ctx ends, and call fail if they end before.
func (c *cluster) start(ctx context.Context, fail context.CancelCauseFunc) {
	c.processes.Go(func() {
		fail(c.java(ctx, "jobmanager", "127.0.0.1", nil,
			"org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint", "--configDir", c.scratch()))
	})
	c.processes.Go(func() {
		fail(c.java(ctx, "jobserver", "127.0.0.1", nil,
			"JobServer",
			"--flink-master", fmt.Sprint("127.0.0.1:", c.RESTPort), "--flink-conf-dir", c.scratch(),
			"--job-host", "127.0.0.1", "--job-port", strconv.Itoa(c.JobPort),
			"--artifact-port", "0", "--expansion-port", "-1", "--artifacts-dir", filepath.Join(c.scratch(), "artifacts")))
	})
	for i := range taskManagers {
		c.processes.Go(func() { fail(c.keepTaskManager(ctx, i)) })
	}
}

// keepTaskManager replaces a task manager that is killed, as an orchestrator would.
func (c *cluster) keepTaskManager(ctx context.Context, i int) error {
	name := fmt.Sprint("taskmanager-", i)
	for {
		err := c.java(ctx, name, poolAddress(i), func(pid int) {
			if c.taskManagerPIDs[i].Swap(int64(pid)) != 0 {
				slog.Warn(fmt.Sprintf("%s was killed, and is now process %d", name, pid))
			}
		}, "org.apache.flink.runtime.taskexecutor.TaskManagerRunner", "--configDir", c.scratch())
		if exit, ok := errors.AsType[*exec.ExitError](err); ctx.Err() != nil || !ok || exit.ExitCode() == 1 {
			return err // status 1 is a failure to start, which would only happen again
		}
	}
}

// java runs one of the cluster's processes to its end, which is always an error.
func (c *cluster) java(ctx context.Context, name, pool string, started func(pid int), mainAndArgs ...string) error {
	// With a hosts file of its own, the JVM asks no name server.
	hostname, _ := os.Hostname()
	hosts := filepath.Join(c.scratch(), name+".hosts")
	if err := write(hosts, fmt.Sprintf("127.0.0.1 localhost %s\n%s %s\n", hostname, pool, poolHost)); err != nil {
		return err
	}
	output, err := os.OpenFile(filepath.Join(c.Dir, name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer output.Close()

	args := []string{
		// Four JVMs share a laptop: favour a quick start and a small footprint over peak speed.
		"-Xms64m", "-XX:MaxRAMPercentage=20", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Djava.net.preferIPv4Stack=true", "-Djdk.net.hosts.file=" + hosts,
		"-Djava.io.tmpdir=" + c.scratch(),
		"-Dlog4j.configurationFile=log4j2.properties", "-Dlog.file=" + output.Name(),
		"-classpath", c.lib + string(os.PathListSeparator) + filepath.Join(c.lib, "*"),
	}
	for _, pkg := range []string{"java.lang", "java.net", "java.io", "java.nio", "sun.nio.ch", "java.lang.reflect", "java.time", "java.util", "java.util.concurrent", "java.util.concurrent.atomic", "java.util.concurrent.locks"} {
		args = append(args, "--add-opens=java.base/"+pkg+"=ALL-UNNAMED")
	}
	cmd := exec.CommandContext(ctx, "java", append(append(args, "Loopback"), mainAndArgs...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.scratch(), output, output
	if _, err := cmd.StdinPipe(); err != nil { // closed, at the latest, by this process's death
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting the %s: %w", name, err)
	}
	if started != nil {
		started(cmd.Process.Pid)
	}
	if err = cmd.Wait(); err == nil {
		err = &exec.ExitError{ProcessState: cmd.ProcessState}
	}
	return fmt.Errorf("the %s ended (%w): see %s", name, err, output.Name())
}

func (c *cluster) awaitReady(ctx context.Context) (announcement, error) {
	a := announcement{
		JobEndpoint: fmt.Sprint("127.0.0.1:", c.JobPort),
		RESTURL:     fmt.Sprint("http://127.0.0.1:", c.RESTPort),
		Directory:   c.Dir,
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("not ready after %v: see the logs in %s", startTimeout, c.Dir))
	defer cancel()
	for registered(ctx, a.RESTURL) < taskManagers || !listening(a.JobEndpoint) {
		if gax.Sleep(ctx, 250*time.Millisecond) != nil {
			return a, context.Cause(ctx)
		}
	}
	for i := range taskManagers {
		a.TaskManagerPIDs = append(a.TaskManagerPIDs, c.taskManagerPIDs[i].Load())
		a.WorkerPoolHosts = append(a.WorkerPoolHosts, poolAddress(i))
	}
	return a, nil
}

// registered returns how many task managers the job manager knows; none if it is not up yet.
func registered(ctx context.Context, restURL string) int {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, restURL+"/overview", nil)
	if err != nil {
		return 0
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	var overview struct{ TaskManagers int }
	if json.NewDecoder(response.Body).Decode(&overview) != nil {
		return 0
	}
	return overview.TaskManagers
}

func listening(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	return err == nil && conn.Close() == nil
}
