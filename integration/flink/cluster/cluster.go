package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	taskManagers = 2
	startTimeout = 3 * time.Minute

	// poolHost is a name that each task manager resolves to a loopback address of its own,
	// so that each can have its own worker pool, as on separate hosts.
	poolHost = "worker-pool"

	logConfig = `rootLogger.level = INFO
rootLogger.appenderRef.out.ref = out
appender.out.type = Console
appender.out.name = out
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = %d{HH:mm:ss.SSS} %-5p %c{1} %m%n
`
)

//go:embed flink.yaml
var flinkConfig string

type cluster struct {
	lib, dir          string
	jobPort, restPort int

	processes       sync.WaitGroup
	taskManagerPIDs [taskManagers]atomic.Int64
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
func (c *cluster) start(ctx context.Context, fail context.CancelCauseFunc) error {
	if err := c.configure(); err != nil {
		return err
	}
	c.processes.Go(func() {
		fail(c.java(ctx, "jobmanager", "127.0.0.1", nil,
			"org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint", "--configDir", c.dir))
	})
	c.processes.Go(func() {
		fail(c.java(ctx, "jobserver", "127.0.0.1", nil,
			"JobServer",
			"--flink-master", fmt.Sprint("127.0.0.1:", c.restPort), "--flink-conf-dir", c.dir,
			"--job-host", "127.0.0.1", "--job-port", strconv.Itoa(c.jobPort),
			"--artifact-port", "0", "--expansion-port", "-1", "--artifacts-dir", filepath.Join(c.dir, "artifacts")))
	})
	for i := range taskManagers {
		c.processes.Go(func() { fail(c.keepTaskManager(ctx, i)) })
	}
	return nil
}

// keepTaskManager replaces a task manager that is killed, as an orchestrator would.
func (c *cluster) keepTaskManager(ctx context.Context, i int) error {
	name := fmt.Sprint("taskmanager-", i)
	for {
		err := c.java(ctx, name, poolAddress(i), func(pid int) {
			if c.taskManagerPIDs[i].Swap(int64(pid)) != 0 {
				log.Printf("%s was killed, and is now process %d", name, pid)
			}
		}, "org.apache.flink.runtime.taskexecutor.TaskManagerRunner", "--configDir", c.dir)
		if exit, ok := errors.AsType[*exec.ExitError](err); ctx.Err() != nil || !ok || exit.ExitCode() == 1 {
			return err // status 1 is a failure to start, which would only happen again
		}
	}
}

func (c *cluster) configure() error {
	var rpcPort int
	for _, port := range []*int{&c.jobPort, &c.restPort, &rpcPort} {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", *port))
		if err != nil {
			return fmt.Errorf("%w: choose another port", err)
		}
		defer listener.Close()
		*port = listener.Addr().(*net.TCPAddr).Port
	}
	config := strings.NewReplacer(
		"${DIR}", filepath.ToSlash(c.dir), "${RPC_PORT}", strconv.Itoa(rpcPort), "${REST_PORT}", strconv.Itoa(c.restPort),
	).Replace(flinkConfig)
	return errors.Join(
		write(filepath.Join(c.dir, "config.yaml"), config),
		write(filepath.Join(c.dir, "log4j2.properties"), logConfig),
		os.MkdirAll(filepath.Join(c.dir, "tmp"), 0o755))
}

// java runs one of the cluster's processes to its end, which is always an error.
func (c *cluster) java(ctx context.Context, name, pool string, started func(pid int), mainAndArgs ...string) error {
	// With a hosts file of its own, the JVM asks no name server.
	hostname, _ := os.Hostname()
	hosts := filepath.Join(c.dir, name+".hosts")
	if err := write(hosts, fmt.Sprintf("127.0.0.1 localhost %s\n%s %s\n", hostname, pool, poolHost)); err != nil {
		return err
	}
	output, err := os.OpenFile(filepath.Join(c.dir, name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer output.Close()

	args := []string{
		// Four JVMs share a laptop: favour a quick start and a small footprint over peak speed.
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Djava.net.preferIPv4Stack=true", "-Djdk.net.hosts.file=" + hosts,
		"-Djava.io.tmpdir=" + filepath.Join(c.dir, "tmp"),
		"-Dlog4j.configurationFile=" + filepath.Join(c.dir, "log4j2.properties"),
		"-classpath", c.lib + string(os.PathListSeparator) + filepath.Join(c.lib, "*"),
	}
	for _, pkg := range []string{"java.lang", "java.net", "java.io", "java.nio", "sun.nio.ch", "java.lang.reflect", "java.time", "java.util", "java.util.concurrent", "java.util.concurrent.atomic", "java.util.concurrent.locks"} {
		args = append(args, "--add-opens=java.base/"+pkg+"=ALL-UNNAMED")
	}
	cmd := exec.CommandContext(ctx, "java", append(append(args, "Loopback"), mainAndArgs...)...)
	cmd.Stdout, cmd.Stderr = output, output
	if _, err := cmd.StdinPipe(); err != nil { // closed, at the latest, by this process's death
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%w: install a JDK", err)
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
		JobEndpoint: fmt.Sprint("127.0.0.1:", c.jobPort),
		RESTURL:     fmt.Sprint("http://127.0.0.1:", c.restPort),
		Directory:   c.dir,
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("not ready after %v: see the logs in %s", startTimeout, c.dir))
	defer cancel()
	for registered(ctx, a.RESTURL) < taskManagers || !listening(a.JobEndpoint) {
		select {
		case <-ctx.Done():
			return a, context.Cause(ctx)
		case <-time.After(250 * time.Millisecond):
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
