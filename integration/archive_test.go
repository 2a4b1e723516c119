//go:build unix

package integration

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/archive/rolling"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// archiveBudget is roomy, since a stop here waits for the disk.
const archiveBudget = 5 * time.Second

// archiveScene is a scene whose output is a folder.
type archiveScene struct {
	*scene
	dir     string
	entered map[string]bool
}

func newArchiveScene(t *testing.T, given setting) *archiveScene {
	t.Parallel()
	return &archiveScene{newScene(t, given), t.TempDir(), map[string]bool{}}
}

func (s *archiveScene) command(arguments ...string) *exec.Cmd {
	return testbinary.Command(s.t, append(arguments, "--emulator", s.address, "--project", pubsubtest.Project, "--shutdown-timeout", archiveBudget.String())...)
}

func (s *archiveScene) archive(flags ...string) *exec.Cmd {
	return s.command(append([]string{"archive", "--subscription", inSubscription, "--dir", s.dir}, flags...)...)
}

func (s *archiveScene) launch(cmd *exec.Cmd) process {
	return process{testbinary.StartCommand(s.t, cmd), s.t, archiveBudget}
}

// collectFiles enters the files that have been finished since the last call, in
// the order of their names. Each must be whole as soon as it has its name.
func (s *archiveScene) collectFiles() {
	s.t.Helper()
	s.must(filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, err error) error {
		if suffix := filepath.Ext(path); err != nil || s.entered[path] || suffix != ".avro" && suffix != ".jsonl" {
			return err
		}
		s.entered[path] = true
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		reader, err := format.NewReader(file, path, format.JSONL)
		for err == nil {
			m, readErr := reader.Read()
			if err = readErr; err == nil {
				s.enterCopy(m)
			}
		}
		if errors.Is(err, format.ErrEnd) {
			return nil
		}
		return fmt.Errorf("a finished file is damaged: %w", err)
	}))
}

// requireAckedAreFiled fails if a crash at this instant would lose a message.
func (s *archiveScene) requireAckedAreFiled() {
	s.t.Helper()
	unacked := s.input().Backlog
	s.collectFiles()
	if missing := s.balance().Lost; missing > unacked {
		s.t.Fatalf("messages were acked before their file was finished: %d are in none, and only %d are unacked", missing, unacked)
	}
}

func (s *archiveScene) unfinished() []string {
	paths, _ := filepath.Glob(filepath.Join(s.dir, ".*"))
	return paths
}

// flow keeps up traffic until the archiver has received n messages more.
func (s *archiveScene) flow(n int) {
	s.t.Helper()
	target := s.input().Delivered + n
	s.Eventually("deliveries", func() bool {
		if s.input().Backlog < 2000 {
			s.send(5)
		}
		s.requireAckedAreFiled()
		return s.input().Delivered >= target
	})
}

func (s *archiveScene) handBackLeases() {
	s.Eventually("the streams to close", func() bool { return s.input().OpenStreams == 0 })
	s.ExpireLeases()
}

// finish archives what is left, and demands a whole archive in a clean folder.
func (s *archiveScene) finish(flags ...string) {
	s.t.Helper()
	s.handBackLeases()
	last := s.launch(s.archive(append(flags, "--file-duration", "200ms")...))
	s.send(1)
	s.AwaitAcked(inSubscription)
	last.terminateCleanly()
	s.collectFiles()
	s.requireWhole(s.t)
	if left := s.unfinished(); len(left) > 0 {
		s.t.Errorf("unfinished files were left: %q", left)
	}
}

// Each seed has every fault, in its own order and at its own moments.
func TestArchiveLosesNothing(t *testing.T) {
	for seed := range sized(2, 40) {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			given, flags := setting{job: relay}, []string{"--format", "avro"}
			if seed%2 == 1 {
				given = setting{job: orderedRelay, keys: 3}
			}
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			if seed%4 == 1 || seed%4 == 2 {
				flags[1] = "jsonl"
			}
			s := newArchiveScene(t, given)
			flags = append(flags, "--restarts", "-1", "--file-bytes", pick(random, "20KB", "1MB"), "--file-duration", pick(random, "400ms", "1s"))
			p := s.launch(s.archive(flags...))
			replace := func() {
				s.requireAckedAreFiled()
				s.handBackLeases()
				p = s.launch(s.archive(flags...))
			}
			faults := []func(){
				func() { p.Kill(); replace() },
				func() { p.terminateCleanly(); replace() },
				func() { s.ResetConnections(); s.ExpireLeases() },
				func() {
					silence := s.Silence()
					p.terminate()
					silence.Heal()
					replace()
				},
				func() {
					refusal := s.Refuse(pubsubtest.Acknowledge, codes.Unavailable)
					s.Eventually("an ack to be refused", func() bool { s.send(1); return refusal.Hits() > 0 })
					refusal.Heal()
				},
				func() {
					s.Eventually("a write to fail", func() bool {
						s.send(1)
						for _, path := range s.unfinished() {
							_ = os.Remove(path) // Its writer may have just finished it.
						}
						return strings.Contains(p.Stderr(), "cannot archive to")
					})
					// The restart's first file may have been removed too, which would fail a clean stop.
					s.AwaitAcked(inSubscription)
				},
			}
			for _, i := range random.Perm(len(faults)) {
				s.flow(10 + random.IntN(100))
				faults[i]()
			}
			p.terminate()
			s.finish(flags...)

			// The order that counts is that of a replay, which sees all files at once.
			s.replayAll()
		})
	}
}

// replayAll starts the ledger again, and demands that a replay fills it in order.
func (s *archiveScene) replayAll() {
	s.t.Helper()
	sent := s.balance().Sent
	s.ledger = &ledger{stationery: s.stationery}
	s.issue(sent)
	if result := s.launch(s.command("replay", "--topic", outTopic, s.dir)).result(); result.Status != 0 {
		s.t.Fatal(result)
	}
	s.requireReplayed()
}

func (s *archiveScene) requireReplayed() balance {
	s.t.Helper()
	s.collect()
	b := s.requireWhole(s.t)
	if b.OutOfOrder > 0 {
		s.t.Fatalf("messages were overtaken: %+v", b)
	}
	return b
}

// A limit on the size of files fails a write midway, as a full disk does. Each
// message overshoots it, which the writer cannot know as it opens.
func TestArchiveAcksNothingThatADiskRefused(t *testing.T) {
	s := newArchiveScene(t, setting{job: relay, bytes: 30_000})
	s.send(20)
	archive := s.archive("--file-bytes", "5KB")
	limited := exec.Command("sh", append([]string{"-c", `ulimit -f 20 && exec "$@"`, "sh"}, archive.Args...)...)
	limited.Env = archive.Env
	if result := s.launch(limited).result(); result.Status != 1 || !strings.Contains(result.Stderr, "file too large") || s.input().Delivered == 0 || s.input().Acked > 0 {
		t.Fatalf("with the subscription at %+v: %v", s.input(), result)
	}
	s.finish()
}

func TestArchiversShareAFolder(t *testing.T) {
	s := newArchiveScene(t, setting{job: relay})
	first := s.launch(s.archive())
	s.flow(10)
	s.Eventually("an open file", func() bool { s.send(1); return len(s.unfinished()) == 1 })
	second := s.launch(s.archive()) // Its clean-up must leave that file alone.
	s.Eventually("two open files", func() bool { s.send(20); return len(s.unfinished()) == 2 && s.input().OpenStreams >= 2 })
	first.terminateCleanly()
	second.terminateCleanly()
	s.requireAckedAreFiled()
	s.finish()
}

func TestReplayLosesNothing(t *testing.T) {
	const messages = 3000
	s := newArchiveScene(t, setting{job: orderedRelay, keys: 3})
	files, err := rolling.Open(t.Context(), rolling.Config{Dir: s.dir, Format: format.Avro, Suffix: ".avro", FileBytes: 50_000, FileDuration: time.Hour})
	s.must(err)
	defer files.Release()
	for _, n := range s.issue(messages) {
		m := s.message(n)
		s.must(files.Append(&m, false))
	}
	s.must(files.Close(t.Context()))

	var resume []string
	// start returns once the replay has published some more.
	start := func(flags ...string) process {
		s.collect()
		before := s.balance()
		p := s.launch(s.command(slices.Concat([]string{"replay", "--topic", outTopic, s.dir, "--batch-messages", "10"}, resume, flags)...))
		s.Eventually("progress", func() bool { s.collect(); return s.balance().Lost <= before.Lost-20 })
		return p
	}
	followAdvice := func(result testbinary.Result) {
		advice := regexp.MustCompile(`run it again with (--resume-at) (\S+)`).FindStringSubmatch(result.Stderr)
		if result.Status != 1 || advice == nil {
			t.Fatalf("want status 1, and how to go on: %v", result)
		}
		resume = advice[1:]
	}

	for range 2 {
		result, _ := start("--rate", "100").terminate()
		followAdvice(result)
	}
	if s.collect(); s.balance().Duplicated > 0 {
		t.Errorf("clean stops made duplicates: %+v", s.balance())
	}

	start("--rate", "100").Kill() // It gives no advice, so the last stands.

	p := start("--rate", "100")
	hang := s.Hang(pubsubtest.Publish)
	s.Eventually("a publish to hang", func() bool { return hang.Hits() > 0 })
	result, _ := p.terminate()
	hang.Heal()
	followAdvice(result)

	p = start("--rate", "100")
	denial := s.Refuse(pubsubtest.Publish, codes.PermissionDenied)
	followAdvice(p.result())
	denial.Heal()

	s.Refuse(pubsubtest.Publish, codes.Unavailable, pubsubtest.Times(5))
	p = start()
	s.ResetConnections()
	if result := p.result(); result.Status != 0 {
		t.Fatal(result)
	}
	s.requireReplayed()
}
