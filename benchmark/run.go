package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// sample is the outcome of one run.
type sample struct {
	microsEach float64 // CPU time of the whole process, a message.
	perSecond  float64
	peakMiB    float64
	codeMiB    float64 // The part of it that is mapped from files.
	corePart   float64 // Percent of a core while the load ran.
	p50, p99   float64 // Milliseconds.
}

func (s sample) String() string {
	return fmt.Sprintf("%7.2f µs %8.0f /s %5.0f MiB %6.2f%% of a core  p99 %.2f ms", s.microsEach, s.perSecond, s.peakMiB, s.corePart, s.p99)
}

// run measures one contender in one scenario, against a new broker.
func run(ctx context.Context, s scenario, c contender, binary string) (sample, error) {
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
	if cmd, err = command(s, c, binary, last.Address); err != nil {
		return sample{}, err
	}
	cmd.Env = append(cmd.Env, "GOGC="+s.gogc)
	relay, err := start(cmd, func() { input.Close() })
	if err != nil {
		return sample{}, err
	}
	got, err := observe(relay, next)
	if err := errors.Join(relay.stop(), err); err != nil {
		return sample{}, err
	}
	if err := next(); err != nil {
		return sample{}, err
	}
	if state := relay.cmd.ProcessState; s.total() > 0 {
		got.microsEach = (state.UserTime() + state.SystemTime()).Seconds() * 1e6 / float64(s.total())
	}
	got.perSecond = float64(s.total()) / last.Elapsed.Seconds()
	got.p50, got.p99 = last.P50.Seconds()*1e3, last.P99.Seconds()*1e3
	return got, nil
}

// observe measures relay between the broker's next two stages.
func observe(relay *process, next func() error) (sample, error) {
	var at [2]time.Time
	var used [2]usage
	for i := range at {
		err := next()
		if at[i] = time.Now(); err == nil {
			used[i], err = usageOf(relay.cmd.Process.Pid)
		}
		if err != nil {
			return sample{}, err
		}
	}
	return sample{
		peakMiB:  float64(used[1].peakBytes) / (1 << 20),
		codeMiB:  float64(used[1].codeBytes) / (1 << 20),
		corePart: 100 * (used[1].cpu - used[0].cpu).Seconds() / at[1].Sub(at[0]).Seconds(),
	}, nil
}

// usage is what a living process has used so far.
type usage struct {
	cpu       time.Duration
	peakBytes int
	codeBytes int
}

func command(s scenario, c contender, binary, address string) (*exec.Cmd, error) {
	if c != ours {
		return self(role{s, c, address})
	}
	args := []string{"relay"}
	switch {
	case s.Count:
		args = []string{"count", "--window", "1s", "--key-attribute", keyAttribute}
	case s.Ordered:
		args = append(args, "--ordered")
	}
	cmd := exec.Command(binary, append(args, "--emulator", address, "--subscription", inputSubscription, "--topic", outputTopic)...)
	cmd.Env = environment()
	return cmd, nil
}

func self(r role) (*exec.Cmd, error) {
	path, err1 := os.Executable()
	encoded, err2 := json.Marshal(r)
	cmd := exec.Command(path)
	cmd.Env = append(environment(), roleVariable+"="+string(encoded))
	return cmd, errors.Join(err1, err2)
}

// environment leaves out what could send a client to another server.
func environment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "PUBSUB_") || strings.HasPrefix(variable, "GOOGLE_")
	})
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

// buildCommand builds beampubsub from the checkout.
func buildCommand(ctx context.Context) (path string, remove func(), err error) {
	dir, err := os.MkdirTemp("", "beampubsub-benchmark")
	if err != nil {
		return "", nil, err
	}
	path, remove = filepath.Join(dir, "beampubsub"), func() { os.RemoveAll(dir) }
	if _, err := goCommand(ctx, "build", "-o", path, "github.com/beampubsub/beampubsub/cmd/beampubsub"); err != nil {
		remove()
		return "", nil, err
	}
	return path, remove, nil
}

func goCommand(ctx context.Context, args ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s failed; run the benchmark inside a checkout: %w\n%s", args[0], err, &complaints)
	}
	return strings.TrimSpace(string(output)), nil
}
