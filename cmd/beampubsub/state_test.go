package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

const (
	windowed = "count --subscription src-sub --topic dst --window 1s "
	seekBack = "seek --subscription src-sub --to 2020-01-01T00:00:00Z "
)

// startUnnamed starts a command line with no state folder but what the variables give.
func (w world) startUnnamed(line string, variables ...string) *testbinary.Process {
	cmd := testbinary.Command(w.t, w.args(line)...)
	cmd.Env = append(append(cmd.Env, "BEAMPUBSUB_STATE_DIR=", "STATE_DIRECTORY=", "XDG_STATE_HOME=", "HOME="+w.t.TempDir()), variables...)
	return testbinary.StartCommand(w.t, cmd)
}

func (w world) awaitReader() {
	w.Eventually("a stream", func() bool { return w.Stats("src-sub").OpenStreams > 0 })
}

// unwritable returns a path at which not even root can make a folder.
func unwritable(t *testing.T) string {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(file, "state")
}

func jobFolder(t *testing.T, root string) string {
	t.Helper()
	folders, _ := filepath.Glob(filepath.Join(root, "job-src-sub-*"))
	if len(folders) != 1 {
		t.Fatalf("want one job's folder in %s, got %q", root, folders)
	}
	return folders[0]
}

func TestAStandbyIsReadyReadsNothingAndStopsCleanly(t *testing.T) {
	w := newWorld(t)
	w.start(windowed + "--streams 1")
	w.awaitReader()
	standby := w.start(windowed + "--metrics-addr 127.0.0.1:0")
	standby.AwaitStderr("waits as a standby")
	if !answers(standby.AwaitStderr(`url=(\S+)/metrics`)[1] + "/readyz") {
		t.Error("the standby is not ready")
	}
	standby.Signal(syscall.SIGTERM)
	r := expect(t, standby.Wait(soon), exitClean)
	if strings.Count(r.Stderr, "as a standby") != 1 || w.Calls(pubsubtest.StreamingPull) != 1 {
		t.Errorf("%d streams were opened, and the standby gave %v", w.Calls(pubsubtest.StreamingPull), r)
	}
}

func TestAStandbyTakesOver(t *testing.T) {
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			w := newWorld(t)
			leader := w.start(windowed)
			w.awaitReader()
			standby := w.start(windowed + "--until-idle 2s")
			standby.AwaitStderr("waits as a standby")
			leader.Signal(signal)
			leader.Wait(soon)
			w.Publish("src", numbered(1)...)
			expect(t, standby.Wait(soon), exitClean, "takes over")
			w.Await("dst-sub", 1)
		})
	}
}

func TestADefaultStateFolderThatCannotBeWrittenIsOnlyWarnedOf(t *testing.T) {
	w := newWorld(t)
	for variable, cause := range map[string]string{"STATE_DIRECTORY=" + unwritable(t): "not a directory", "HOME=": "$HOME is not defined"} {
		w.Publish("src", numbered(1)...)
		r := expect(t, w.startUnnamed(windowed+"--until-idle 1s", variable).Wait(soon), exitClean, cause, "--state-dir")
		if strings.Count(r.Stderr, "no state folder") != 1 {
			t.Errorf("want one warning, got %v", r)
		}
		w.Await("dst-sub", 1)
	}
}

func TestANamedStateFolderMustWorkIfTheJobNeedsIt(t *testing.T) {
	w := newWorld(t)
	w.Publish("src", numbered(1)...)
	expect(t, w.start(windowed+"--until-idle 1s --state-dir "+unwritable(t)).Wait(soon), exitFailed, "not a directory", "name another with --state-dir")
	expect(t, w.startUnnamed(windowed+"--until-idle 1s", "BEAMPUBSUB_STATE_DIR="+unwritable(t)).Wait(soon), exitFailed, "not a directory")
	if r := w.run(exitClean, relay+"--until-idle 1s --state-dir "+unwritable(t), ""); strings.Contains(r.Stderr, "state folder") {
		t.Errorf("a relay minds the state folder: %v", r)
	}
	expectSame(t, w.Drain("dst-sub"), numbered(1))
}

func TestSeekResetsTheRecordOfAJobThatIsNotRunning(t *testing.T) {
	w, home := newWorld(t), t.TempDir()
	root := filepath.Join(home, ".local", "state", "beampubsub")
	job := w.startUnnamed(windowed, "HOME="+home)
	w.awaitReader()
	// The job itself writes no file of this name, and so leaves it alone.
	record := filepath.Join(jobFolder(t, root), "progress.test")
	write := func() {
		if err := os.WriteFile(record, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	wantRecord := func(want bool, after string) {
		if _, err := os.Stat(record); (err == nil) != want {
			t.Errorf("after %s, looking for the record gave %v", after, err)
		}
	}
	write()
	expect(t, w.start(seekBack+"--state-dir "+root).Wait(soon), exitClean, "stop the job")
	wantRecord(true, "a seek under the running job")
	job.Kill()
	w.run(exitFailed, "seek --subscription src-sub --snapshot absent --state-dir "+root, "")
	wantRecord(true, "a seek that failed")
	w.run(exitClean, seekBack+"--state-dir "+root, "")
	wantRecord(false, "a seek with the flag")
	write()
	expect(t, w.startUnnamed(seekBack, "HOME="+home).Wait(soon), exitClean)
	wantRecord(false, "a seek in the default folder")
}
