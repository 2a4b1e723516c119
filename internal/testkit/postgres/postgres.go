// Package postgres runs the system's PostgreSQL on loopback, in a temporary folder.
package postgres

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// ErrNotInstalled means that PostgreSQL's server is missing.
var ErrNotInstalled = errors.New("PostgreSQL is not installed")

// startTimeout is for a busy machine: an idle one takes under a second.
const startTimeout = 90 * time.Second

// PostgreSQL cannot choose a port, so it is given one, which something else may take first.
const portAttempts = 3

var errPortTaken = errors.New("it could not bind its port")

// versionedPrograms is where Debian and Ubuntu keep the server, off the PATH.
var versionedPrograms = "/usr/lib/postgresql/*/bin/initdb"

// A Server is a PostgreSQL with one empty database. Its methods are not safe for concurrent use.
type Server struct {
	bin, dir       string
	port, password string
	owner          owner
	running        *process
}

// New launches a server, and closes it when the test ends. Without PostgreSQL the
// test is skipped, or fails where the environment variable CI is set.
func New(t testing.TB) *Server {
	t.Helper()
	s, err := Launch()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Launch makes a server and starts it. On Linux it ends with this process, even if that is killed.
func Launch() (_ *Server, err error) {
	// Any user of the machine can reach the port, and a superuser can run programs.
	s := &Server{password: rand.Text()}
	if s.bin, err = find(); err != nil {
		return nil, err
	}
	if s.dir, err = os.MkdirTemp("", "beampubsub-postgres"); err != nil {
		return nil, err
	}
	if err = s.initialize(); err == nil {
		err = s.startOnFreePort()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// URL is the connection string of the superuser. It stays the same through restarts.
func (s *Server) URL() string {
	return "postgres://postgres:" + s.password + "@127.0.0.1:" + s.port + "/postgres?sslmode=disable"
}

// Stop ends the server as a crash would: connections are cut, and Start recovers what was committed.
func (s *Server) Stop() {
	if s.running != nil {
		s.running.stop()
		s.running = nil
	}
}

// Start starts a stopped server, and returns once it takes connections.
func (s *Server) Start() error {
	if s.running != nil {
		return errors.New("PostgreSQL is running already")
	}
	p, err := s.start("postgres", "-D", "data", "-h", "127.0.0.1", "-p", s.port, "-c", "unix_socket_directories=")
	if err != nil {
		return err
	}
	if err := p.awaitReady(); err != nil {
		p.stop()
		return fmt.Errorf("start PostgreSQL: %w; it printed %q", err, p.output())
	}
	s.running = p
	return nil
}

// Close stops the server, and removes its files.
func (s *Server) Close() {
	s.Stop()
	_ = os.RemoveAll(s.dir) // What is left is in the temporary folder.
}

// find returns the folder of the server's programs: the PATH's, or else the newest version's.
func find() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
		return filepath.Dir(initdb), err
	}
	found, _ := filepath.Glob(versionedPrograms) // The pattern is well formed.
	if len(found) == 0 {
		return "", fmt.Errorf("%w: install the package postgresql, or put initdb on the PATH", ErrNotInstalled)
	}
	version := func(initdb string) float64 {
		v, _ := strconv.ParseFloat(filepath.Base(filepath.Dir(filepath.Dir(initdb))), 64)
		return v
	}
	return filepath.Dir(slices.MaxFunc(found, func(a, b string) int { return cmp.Compare(version(a), version(b)) })), nil
}

func (s *Server) initialize() (err error) {
	passwordFile := filepath.Join(s.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(s.password), 0o600); err != nil {
		return err
	}
	if s.owner, err = handOver(passwordFile, s.dir); err != nil {
		return err
	}
	p, err := s.start("initdb", "-D", "data", "-U", "postgres", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync")
	if err != nil {
		return err
	}
	if <-p.exited; !p.cmd.ProcessState.Success() {
		return fmt.Errorf("initdb ended with %v; it printed %q", p.cmd.ProcessState, p.output())
	}
	return nil
}

func (s *Server) startOnFreePort() error {
	for attempt := 1; ; attempt++ {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		s.port = strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
		l.Close()
		if err := s.Start(); !errors.Is(err, errPortTaken) || attempt == portAttempts {
			return err
		}
	}
}

// process is a running program of PostgreSQL's.
type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func (s *Server) start(program string, args ...string) (*process, error) {
	log, err := os.CreateTemp(s.dir, program+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{cmd: exec.Command(filepath.Join(s.bin, program), args...), log: log.Name(), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = s.dir, log, log
	// The developer's own settings stay out, and the log is in English.
	p.cmd.Env = append(slices.DeleteFunc(p.cmd.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "PG") }), "LC_ALL=C")

	started := make(chan error)
	go func() {
		defer close(p.exited)
		err := s.owner.start(p.cmd)
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // The status is in ProcessState.
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s in %s as %v: %w", program, s.dir, s.owner, err)
	}
	return p, nil
}

// awaitReady takes the server's own word, since whoever answers on the port may have taken it first.
func (p *process) awaitReady() error {
	timeout, poll := time.After(startTimeout), time.Tick(10*time.Millisecond)
	for !strings.Contains(p.output(), "ready to accept connections") {
		select {
		case <-poll:
		case <-timeout:
			return fmt.Errorf("it was not ready after %v", startTimeout)
		case <-p.exited:
			if strings.Contains(p.output(), "could not bind") {
				return errPortTaken
			}
			return fmt.Errorf("it ended with %v", p.cmd.ProcessState)
		}
	}
	return nil
}

func (p *process) output() string {
	text, _ := os.ReadFile(p.log) // It is there until Close.
	return string(text)
}

// stopSignal is PostgreSQL's immediate shutdown. Unlike SIGKILL, it also ends the
// server's children and frees its shared memory.
const stopSignal = syscall.SIGQUIT

func (p *process) stop() {
	if p.cmd.Process.Signal(stopSignal) != nil {
		_ = p.cmd.Process.Kill() // It has gone, or the system has no such signal.
	}
	<-p.exited
}
