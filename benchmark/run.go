package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
)

// sample is the outcome of one run.
type sample struct {
	microsEach float64 // CPU time of the whole process, a message.
	perSecond  float64
	peakMiB    float64
	codeMiB    float64 // The part of it that is mapped from files.
	corePart   float64 // Percent of a core while the load ran.
	p50, p99   float64 // Milliseconds.
	// clusterCPU is that of Flink's task managers while the load ran.
	clusterCPU time.Duration
}

func (s sample) String() string {
	line := fmt.Sprintf("%7.2f µs %8.0f /s %5.0f MiB %6.2f%% of a core", s.microsEach, s.perSecond, s.peakMiB, s.corePart)
	if s.p99 > 0 {
		line += fmt.Sprintf("  p99 %.2f ms", s.p99)
	}
	return line
}

// run measures one contender in one scenario, against a new broker.
func run(ctx context.Context, s scenario, c contender, built programs) (_ sample, err error) {
	if s.Dir, err = os.MkdirTemp("", "beampubsub-benchmark-run"); err != nil {
		return sample{}, err
	}
	defer os.RemoveAll(s.Dir)
	if s.Step == job.Insert {
		database, err := startDatabase(ctx)
		if err != nil {
			return sample{}, err
		}
		defer database.Close()
		s.Database = database.URL()
	}
	var flink cluster
	if s.Flink && c.isOurs() {
		var stop func()
		if flink, stop, err = startCluster(ctx, s.Dir); err != nil {
			return sample{}, err
		}
		defer stop()
	}
	cmd, err := self(role{Scenario: s})
	if err != nil {
		return sample{}, err
	}
	input, err1 := cmd.StdinPipe()
	output, outputEnd, err2 := os.Pipe()
	if err := errors.Join(err1, err2); err != nil {
		return sample{}, err
	}
	defer output.Close()
	cmd.Stdout = outputEnd
	server, err := start(cmd, nil)
	outputEnd.Close()
	if err != nil {
		return sample{}, err
	}
	defer func() { <-server.exited }()
	defer input.Close()
	defer context.AfterFunc(ctx, func() { input.Close() })()

	var last stage
	stages := json.NewDecoder(output)
	next := func() error {
		if err := stages.Decode(&last); err != nil {
			return fmt.Errorf("the broker ended: %w", errors.Join(context.Cause(ctx), server.wait()))
		}
		return nil
	}
	if err := next(); err != nil {
		return sample{}, err
	}
	if cmd, err = command(s, c, built, last.Address, flink); err != nil {
		return sample{}, err
	}
	cmd.Env = append(cmd.Env, "BEAMPUBSUB_STATE_DIR="+filepath.Join(s.Dir, "state"))
	if c == oursOneCore {
		cmd.Env = append(cmd.Env, "GOMAXPROCS=1")
	}
	if s.TLS {
		cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+filepath.Join(s.Dir, rootsFile))
	}
	lastFile, err := cmd.StdinPipe()
	if err != nil {
		return sample{}, err
	}
	relay, err := start(cmd, func() { input.Close() })
	if err != nil {
		return sample{}, err
	}
	got, err := observe(relay, flink, next)
	if lastFile.Close(); s.Replay && err == nil {
		<-relay.exited
	}
	if err := errors.Join(relay.stop(), err); err != nil {
		return sample{}, err
	}
	if err := next(); err != nil {
		return sample{}, err
	}
	if state := relay.cmd.ProcessState; s.total() > 0 {
		got.microsEach = (state.UserTime() + state.SystemTime() + got.clusterCPU).Seconds() * 1e6 / float64(s.total())
	}
	got.perSecond = float64(s.total()) / last.Elapsed.Seconds()
	got.p50, got.p99 = last.P50.Seconds()*1e3, last.P99.Seconds()*1e3
	return got, nil
}

// observe measures relay between the broker's next two stages.
func observe(relay *process, flink cluster, next func() error) (sample, error) {
	var at [2]time.Time
	var used [2]usage
	var clusterCPU [2]time.Duration
	for i := range at {
		err := next()
		if at[i] = time.Now(); err == nil {
			used[i], err = usageOf(relay.cmd.Process.Pid)
		}
		if err == nil {
			clusterCPU[i], err = flink.cpu()
		}
		if err != nil {
			return sample{}, err
		}
	}
	return sample{
		peakMiB:  float64(used[1].peakBytes) / (1 << 20),
		codeMiB:  float64(used[1].codeBytes) / (1 << 20),
		corePart: 100 * (used[1].cpu - used[0].cpu).Seconds() / at[1].Sub(at[0]).Seconds(),

		clusterCPU: clusterCPU[1] - clusterCPU[0],
	}, nil
}

// usage is what a living process has used so far.
type usage struct {
	cpu       time.Duration
	peakBytes int
	codeBytes int
}

// process is a child whose complaints go into its error.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error
}

func start(cmd *exec.Cmd, onExit func()) (*process, error) {
	var complaints strings.Builder
	cmd.Stderr = &complaints
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		if err := cmd.Wait(); err != nil {
			p.err = fmt.Errorf("%w: %s", err, strings.TrimSpace(complaints.String()))
		}
		if onExit != nil {
			onExit()
		}
	}()
	return p, nil
}

func (p *process) wait() error {
	<-p.exited
	return p.err
}

func (p *process) stop() error {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // If it has gone already, wait says why.
	defer time.AfterFunc(stallLimit, func() { _ = p.cmd.Process.Kill() }).Stop()
	return p.wait()
}
