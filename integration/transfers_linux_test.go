package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/internal/message/lines"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// mishap is what befalls publish, tail or redrive in the middle of its work.
type mishap string

const (
	killed      mishap = "SIGKILL"
	stopped     mishap = "SIGTERM"
	cutOff      mishap = "outage"
	writeFailed mishap = "failed write"
)

const (
	transferMessages = 1500
	transferBudget   = 2 * time.Second
)

// transferRun is a command that meets a mishap, at a point that the seed decides.
type transferRun struct {
	*scene
	mishap mishap
	random *rand.Rand
}

func TestTransfersLoseNothing(t *testing.T) {
	commands := map[string]func(transferRun){"publish": transferRun.publishFile, "tail": transferRun.tailToFile, "redrive": transferRun.redrive}
	for name, run := range commands {
		for _, m := range []mishap{killed, stopped, cutOff, writeFailed} {
			for i := range sized(1, 20) {
				seed := *firstSeed + i
				t.Run(fmt.Sprint(name, "/", m, "/", seed), func(t *testing.T) {
					t.Parallel()
					random := rand.New(rand.NewPCG(uint64(seed), uint64(len(name)+len(m))))
					run(transferRun{newScene(t, setting{job: relay, keys: 3, bytes: headerBytes + random.IntN(4000)}), m, random})
				})
			}
		}
	}
}

// launch starts a command line, whose standard output may be a file.
func (r transferRun) launch(line string, out *os.File) process {
	cmd := testbinary.Command(r.t, append(strings.Fields(line),
		"--emulator", r.address, "--project", pubsubtest.Project, "--shutdown-timeout", transferBudget.String(), "--restarts", "-1")...)
	if out != nil {
		cmd.Stdout = out
	}
	return process{testbinary.StartCommand(r.t, cmd), r.t, transferBudget}
}

func (r transferRun) requireStatus(result testbinary.Result, status int) {
	r.t.Helper()
	if result.Status != status {
		r.t.Fatalf("want status %d: %v", status, result)
	}
}

// publishUntilMishap runs a command until it publishes a certain message. It
// returns the process, which has ended unless the mishap is one that passes.
func (r transferRun) publishUntilMishap(line string) process {
	tag := r.tag(transferMessages/4 + r.random.IntN(transferMessages/2))
	holdingIt := pubsubtest.Holding(func(m connector.Message) bool { return m.Attributes[tagAttribute] == tag })
	var obstacle pubsubtest.Fault
	if r.mishap == writeFailed {
		obstacle = r.Refuse(pubsubtest.Publish, codes.PermissionDenied, holdingIt)
	} else {
		obstacle = r.Hang(pubsubtest.Publish, holdingIt)
	}
	defer obstacle.Heal()
	p := r.launch(line+" --batch-messages 20 --delivery-timeout 4s", nil)
	r.Eventually("the message to be sent", func() bool { return obstacle.Hits() > 0 })
	switch r.mishap {
	case killed:
		p.Kill()
	case stopped:
		result, _ := p.terminate()
		r.requireStatus(result, 1)
	case writeFailed:
		r.requireStatus(p.result(), 1)
	case cutOff:
		silence := r.Silence()
		p.AwaitStderr("will be restarted")
		silence.Heal()
	}
	return p
}

func (r transferRun) publishFile() {
	var file []byte
	for _, n := range r.issue(transferMessages) {
		file = lines.JSONL.Append(file, r.message(n), false)
	}
	path := filepath.Join(r.t.TempDir(), "input.jsonl")
	r.must(os.WriteFile(path, file, 0o600))

	line := "publish --format jsonl --topic " + outTopic + " " + path
	p := r.publishUntilMishap(line)
	if r.mishap != cutOff {
		wayOn := regexp.MustCompile(`--from-line \d+`).FindString(p.Stderr())
		if r.mishap != killed && wayOn == "" {
			r.t.Fatal("the command did not say how to go on")
		}
		p = r.launch(line+" "+wayOn, nil)
	}
	r.requireStatus(p.result(), 0)
	r.collect()
	if b := r.requireWhole(r.t); b.OutOfOrder > 0 {
		r.t.Fatalf("messages were overtaken: %+v", b)
	}
}

func (r transferRun) redrive() {
	var records []connector.Message
	for _, n := range r.issue(transferMessages) {
		m := r.message(n)
		m.Topic = r.Topic(outTopic)
		records = append(records, deadletter.Encode(connector.Failure{Message: m, Reason: connector.Refused}, time.Now()))
	}
	r.Publish(inTopic, records...)

	const line = "redrive --subscription " + inSubscription
	p := r.publishUntilMishap(line)
	r.requireNoEarlyAck()
	if r.mishap != cutOff {
		p = r.launch(line, nil)
	}
	r.awaitAllAcked()
	r.settle()
	p.terminateCleanly()
}

// awaitAllAcked spares a process the wait for the leases of the last.
func (r transferRun) awaitAllAcked() {
	acked, since := -1, time.Now()
	r.Eventually("every message to be acked", func() bool {
		in := r.input()
		if in.Acked != acked {
			acked, since = in.Acked, time.Now()
		} else if time.Since(since) > 2*time.Second {
			r.ExpireLeases()
			since = time.Now()
		}
		return in.Backlog == 0
	})
}

func (r transferRun) tailToFile() {
	file, err := os.OpenFile(filepath.Join(r.t.TempDir(), "output.jsonl"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	r.must(err)
	defer file.Close()
	const line = "tail --ack --format jsonl --subscription " + inSubscription
	p, first := r.launch(line, file), 1+r.random.IntN(200)
	r.sendUntil("some to be acked", func() bool { return r.input().Acked >= first })

	switch r.mishap {
	case killed, stopped:
		r.send(transferMessages)
		if r.mishap == killed {
			p.Kill()
		} else {
			p.terminateCleanly()
		}
	case writeFailed:
		r.AwaitAcked(inSubscription)
		info, err := file.Stat()
		r.must(err)
		limit := uint64(info.Size()) + uint64(1+r.random.IntN(20_000))
		r.must(unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
		r.send(transferMessages)
		r.requireStatus(p.result(), 1)
	case cutOff:
		silence := r.Silence()
		r.send(transferMessages)
		p.AwaitStderr("cannot reach")
		r.ResetConnections()
		silence.Heal()
	}
	if r.mishap != cutOff {
		if written, err := os.ReadFile(file.Name()); err != nil || r.mishap != killed && !bytes.HasSuffix(written, []byte("\n")) {
			r.t.Fatalf("the file ends in half a line: %v", err)
		}
		r.send(1) // So that the next process has something to ack, and is known to have started.
		p = r.launch(line, file)
	}
	r.awaitAllAcked()
	p.terminateCleanly()

	written, err := os.ReadFile(file.Name())
	r.must(err)
	for reader := lines.NewReader(bytes.NewReader(written), lines.JSONL); ; {
		m, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		r.must(err)
		r.enterCopy(m)
	}
	r.requireWhole(r.t)
}
