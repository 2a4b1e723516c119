// Package googleemulator runs Google's Pub/Sub emulator as a [broker.Backend], so that
// a [broker.Front] can inject the same faults as for the in-memory broker.
package googleemulator

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// ErrNotInstalled means that the emulator, or the Java that it needs, is missing.
var ErrNotInstalled = errors.New("the Pub/Sub emulator of the Google Cloud SDK is not installed")

// startTimeout is for a busy machine: an idle one takes two seconds.
const startTimeout = 90 * time.Second

// The emulator cannot say which port it chose, so it is given one, which
// something else may take while Java starts.
const portAttempts = 3

var errPortTaken = errors.New("it could not bind its port")

// process is a running emulator.
type process struct {
	address string
	cmd     *exec.Cmd
	exited  chan struct{}
	output  tail
}

// find returns the emulator's script. Starting that rather than gcloud saves
// seconds, and leaves the user's gcloud configuration alone.
func find() (string, error) {
	root := os.Getenv("CLOUDSDK_ROOT_DIR")
	if root == "" {
		gcloud, err := exec.LookPath("gcloud")
		if err == nil {
			gcloud, err = filepath.EvalSymlinks(gcloud)
		}
		if err != nil {
			return "", fmt.Errorf("%w: put gcloud on the PATH, or set CLOUDSDK_ROOT_DIR", ErrNotInstalled)
		}
		root = filepath.Dir(filepath.Dir(gcloud))
	}
	script := filepath.Join(root, "platform", "pubsub-emulator", "bin", scriptName)
	if _, err := os.Stat(script); err != nil {
		return "", fmt.Errorf("%w: there is no %q; run `gcloud components install pubsub-emulator`", ErrNotInstalled, script)
	}
	if _, err := exec.LookPath("java"); err != nil && os.Getenv("JAVA_HOME") == "" {
		return "", fmt.Errorf("%w: it needs java on the PATH, or JAVA_HOME", ErrNotInstalled)
	}
	return script, nil
}

func startProcess() (*process, error) {
	script, err := find()
	if err != nil {
		return nil, err
	}
	for attempt := 1; ; attempt++ {
		p, err := startOnFreePort(script)
		if !errors.Is(err, errPortTaken) || attempt == portAttempts {
			return p, err
		}
	}
}

func startOnFreePort(script string) (*process, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	p := &process{
		address: net.JoinHostPort("127.0.0.1", port),
		cmd:     exec.Command(script, "--host=127.0.0.1", "--port="+port),
		exited:  make(chan struct{}),
	}
	// A short-lived JVM does best with the quick compiler and the small collector.
	p.cmd.Env = append([]string{"CLOUD_PUBSUB_EMULATOR_OPTS=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"}, os.Environ()...)
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	p.cmd.WaitDelay = time.Second

	started := make(chan error)
	go func() {
		defer close(p.exited)
		err := startGroup(p.cmd)
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // It only ever ends by being killed, or before it listens.
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start the Pub/Sub emulator: %w", err)
	}
	if err := p.awaitListening(); err != nil {
		p.stop()
		return nil, fmt.Errorf("start the Pub/Sub emulator: %w; it printed %q", err, p.output.String())
	}
	return p, nil
}

func freePort() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port), nil
}

func (p *process) awaitListening() error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), startTimeout, fmt.Errorf("it was not listening after %v", startTimeout))
	defer cancel()
	// Its own word is needed: whoever answers on the port may have taken it first.
	const started, unbound = "Server started", "java.net.BindException"
	err := broker.Await(ctx, func() bool { return p.hasExited() || p.said(started) || p.said(unbound) })
	if p.said(unbound) { // It does not exit then.
		return errPortTaken
	}
	if p.hasExited() {
		return fmt.Errorf("it ended with %v", p.cmd.ProcessState)
	}
	return err
}

func (p *process) said(text string) bool { return strings.Contains(p.output.String(), text) }

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) stop() {
	if !p.hasExited() {
		killGroup(p.cmd.Process)
	}
	<-p.exited
}

// tail keeps the end of what a process prints.
type tail struct {
	mu   sync.Mutex
	text []byte
}

const tailBytes = 4 << 10

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-tailBytes):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}
