package testbinary

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

// patience bounds the waits whose length no test is about.
const patience = time.Minute

// A Process is a running command. It is killed when its test ends, and what it
// logged is shown if the test failed.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr capture
	exited         chan struct{}
}

// Result is what a Process left.
type Result struct {
	Status         int // -1 if a signal ended it
	Stdout, Stderr string
	CPU            time.Duration // user and system
}

func (r Result) String() string {
	return fmt.Sprintf("exit status %d\nstdout: %.2000s\nstderr: %.4000s", r.Status, r.Stdout, r.Stderr)
}

// StartCommand starts cmd, and captures those of its outputs that are not set. Unless
// its environment has BEAMPUBSUB_STATE_DIR, even an empty one, it gets the test's [StateDir].
func StartCommand(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	// A later value wins.
	cmd.Env = append([]string{"BEAMPUBSUB_STATE_DIR=" + StateDir(t)}, cmd.Environ()...)
	cmd.WaitDelay = time.Second // for an input that never ends
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait() // The status is in ProcessState.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("%q logged:\n%.8000s", cmd.Args[1:], p.Stderr())
		}
	})
	return p
}

var stateDirs sync.Map

// StateDir returns the temporary state folder that the processes of a test share, as
// those of one machine do. So a restart finds its record, and a second replica is a standby.
func StateDir(t testing.TB) string {
	dir, _ := stateDirs.LoadOrStore(t, sync.OnceValue(func() string {
		t.Cleanup(func() { stateDirs.Delete(t) })
		return t.TempDir()
	}))
	return dir.(func() string)()
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout is what the process has written to standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is what the process has written to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exited is closed once the process is gone.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Signal sends a signal, and fails the test if the process is already gone.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("sending %v: %v", signal, err)
	}
}

// Kill ends the process as kill -9 does, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have exited.
	<-p.exited
}

// Wait waits for the process to exit, and fails the test if it takes longer than limit.
func (p *Process) Wait(limit time.Duration) Result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.t.Fatalf("%q still runs after %v", p.cmd.Args[1:], limit)
	}
	state := p.cmd.ProcessState
	return Result{state.ExitCode(), p.Stdout(), p.Stderr(), state.UserTime() + state.SystemTime()}
}

// AwaitStderr waits until standard error matches the regular expression, and
// returns the match and its groups.
func (p *Process) AwaitStderr(pattern string) []string {
	p.t.Helper()
	expression, timeout := regexp.MustCompile(pattern), time.After(patience)
	for exited := false; ; {
		grown := p.stderr.grown()
		if match := expression.FindStringSubmatch(p.Stderr()); match != nil {
			return match
		}
		if exited {
			p.t.Fatalf("%q exited without writing %q", p.cmd.Args[1:], pattern)
		}
		select {
		case <-grown:
		case <-p.exited:
			exited = true
		case <-timeout:
			p.t.Fatalf("%q did not write %q in %v", p.cmd.Args[1:], pattern, patience)
		}
	}
}

// capture is an output that can be read and waited on while it is written.
type capture struct {
	mu      sync.Mutex
	text    strings.Builder
	waiters chan struct{}
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiters != nil {
		close(c.waiters)
		c.waiters = nil
	}
	return c.text.Write(p)
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.String()
}

// grown is closed by the next write.
func (c *capture) grown() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiters == nil {
		c.waiters = make(chan struct{})
	}
	return c.waiters
}
