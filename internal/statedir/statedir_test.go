package statedir

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// named returns a subscription at an endpoint of the test's own, since the process remembers seeks.
func named(t *testing.T, id string) Subscription {
	return Subscription{Endpoint: t.Name(), Name: "projects/p/subscriptions/" + id}
}

func ofTopic(t *testing.T) Subscription {
	s := named(t, "tmp-orders-"+rand.Text())
	s.Topic, s.EndsWhenIdle = "projects/p/topics/orders", true
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tryOpen opens a job with a record. A standby does not wait.
func tryOpen(root string, subscriptions ...Subscription) (*Job, error) {
	stopped, stop := context.WithCancel(context.Background())
	stop()
	return Open(stopped, root, subscriptions, true)
}

func open(t *testing.T, root string, subscriptions ...Subscription) *Job {
	t.Helper()
	j, err := tryOpen(root, subscriptions...)
	must(t, err)
	t.Cleanup(j.Close)
	return j
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

// withRecord opens a job, and writes a record in its folder.
func withRecord(t *testing.T, root string, subscriptions ...Subscription) *Job {
	j := open(t, root, subscriptions...)
	for _, name := range []string{"progress", "progress.new"} {
		must(t, os.WriteFile(filepath.Join(j.Path, name), nil, 0o600))
	}
	return j
}

func hasRecord(j *Job) bool { return exists(j.Path, "progress") || exists(j.Path, "progress.new") }

func TestWhereTheStateFolderIs(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	want := func(path string) {
		t.Helper()
		if got, err := defaultRoot(); got != in(path) {
			t.Errorf("got %q (%v), want %q", got, err, in(path))
		}
	}
	t.Setenv("HOME", in("home"))
	t.Setenv("USERPROFILE", in("home"))
	t.Setenv("STATE_DIRECTORY", "")
	t.Setenv("XDG_STATE_HOME", "relative")
	want("home/.local/state/beampubsub")
	t.Setenv("XDG_STATE_HOME", in("xdg"))
	want("xdg/beampubsub")
	t.Setenv("STATE_DIRECTORY", in("first")+string(os.PathListSeparator)+in("second"))
	want("first")

	t.Setenv(Variable, in("variable"))
	for option, path := range map[string]string{"": in("variable"), in("option"): in("option")} {
		if got, named, err := findRoot(option); got != path || !named {
			t.Errorf("got %q, %v (%v), want %q", got, named, err, path)
		}
	}
}

func TestATestGetsATemporaryFolderThatIsRemoved(t *testing.T) {
	temporary, home := t.TempDir(), t.TempDir()
	for variable, value := range map[string]string{Variable: "", "TMPDIR": temporary, "TMP": temporary, "STATE_DIRECTORY": home} {
		t.Setenv(variable, value)
	}
	j := open(t, "", ofTopic(t))
	if !strings.HasPrefix(j.Path, temporary) || j.Stopped(false, false) != nil {
		t.Errorf("got %+v", j)
	}
	j.Close()
	for _, dir := range []string{temporary, home} {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("left %v", left)
		}
	}
}

func TestAFolderIsPrivateAndSafelyNamed(t *testing.T) {
	root := filepath.Join(t.TempDir(), "[new] root")
	odd := Subscription{Endpoint: "../..\n:1", Name: `projects/a.b:c/subscriptions/..\%2F~` + strings.Repeat("x", 250)}
	j := open(t, root, odd, ofTopic(t))
	if filepath.Dir(j.Path) != root {
		t.Errorf("got %+v", j)
	}
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		info, err := entry.Info()
		must(t, err)
		if runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 || path != root && !regexp.MustCompile(`^[\w-]{1,100}$`).MatchString(entry.Name()) {
			t.Errorf("%v %s", info.Mode(), path)
		}
		return nil
	}))
}

func TestOnlyTheSameJobIsAStandby(t *testing.T) {
	root, a, b := t.TempDir(), named(t, "aaa"), named(t, "bbb")
	leader := open(t, root, a, b)
	if _, err := tryOpen(root, b, a); !errors.Is(err, ErrStandbyStopped) {
		t.Errorf("a second process got %v", err)
	}
	open(t, root, a)
	open(t, root, a, named(t, "BBB"))
	open(t, root, a, Subscription{Endpoint: "elsewhere:1", Name: b.Name})
	leader.Close()
	if next := open(t, root, b, a); next.Path != leader.Path {
		t.Errorf("the next run has %s, not %s", next.Path, leader.Path)
	}
}

func TestANamedFolderMustBeWritable(t *testing.T) {
	root, s := t.TempDir(), named(t, "aaa")
	earlier := open(t, root, s)
	earlier.Close()
	// Its lock can still be taken, as on a file system that has become read-only.
	must(t, os.Mkdir(filepath.Join(earlier.Path, subscriptionsFile+".new"), 0o700))
	if _, err := tryOpen(root, s); !errs.IsPermanent(err) || !strings.Contains(err.Error(), Variable) {
		t.Errorf("got %v", err)
	}
	must(t, os.Remove(filepath.Join(earlier.Path, subscriptionsFile+".new")))
	open(t, root, s) // The failure left no lock.
}

func TestASeekResetsTheRecordsOfStoppedJobsOfItsSubscription(t *testing.T) {
	root, a, b := filepath.Join(t.TempDir(), "[root]"), named(t, "aaa"), named(t, "aaaa")
	t.Setenv(Variable, root)
	must(t, Sought(a))
	if exists(root) {
		t.Error("a seek made the state folder")
	}
	alone, both := withRecord(t, root, a), withRecord(t, root, a, b)
	other, elsewhere := withRecord(t, root, b), withRecord(t, root, Subscription{Endpoint: "elsewhere:1", Name: a.Name})
	running := withRecord(t, root, a, named(t, "ccc"))
	for _, j := range []*Job{alone, both, other, elsewhere} {
		j.Close()
	}
	must(t, Sought(a))
	for j, want := range map[*Job]bool{alone: false, both: false, other: true, elsewhere: true, running: true} {
		if hasRecord(j) != want {
			t.Errorf("%s has its record: %v", j.Path, !want)
		}
	}
}

func TestASeekResetsAFolderThatIsNamedLaterOnce(t *testing.T) {
	t.Setenv(Variable, "")
	root, s := t.TempDir(), named(t, "aaa")
	withRecord(t, root, s).Close()
	must(t, Sought(s))
	first := open(t, root, s)
	if first.Close(); hasRecord(first) {
		t.Error("the record outlived the seek")
	}
	withRecord(t, root, s).Close()
	if !hasRecord(open(t, root, s)) {
		t.Error("one seek reset the record twice")
	}
}

func TestEachReadOfATopicGoesOnWithItsOwnSubscription(t *testing.T) {
	root, a, b := t.TempDir(), ofTopic(t), ofTopic(t)
	crashed := withRecord(t, root, a, b)
	crashed.Close()
	a2, b2 := ofTopic(t), ofTopic(t)
	next := open(t, root, a2, b2)
	if next.Resumed[a2.Name] != a.Name || next.Resumed[b2.Name] != b.Name || next.Path != crashed.Path || !hasRecord(next) {
		t.Errorf("got %+v after %+v", next, crashed)
	}
}

func TestASecondReaderOfATopicIsNoStandbyAndLeavesNothing(t *testing.T) {
	root, s := t.TempDir(), ofTopic(t)
	first, second := open(t, root, s), open(t, root, ofTopic(t))
	kept := second.Stopped(false, false)
	if second.Close(); len(second.Resumed) > 0 || kept != nil || exists(second.Path) {
		t.Errorf("got %+v, which kept %q", second, kept)
	}
	first.Close()
	if fresh := ofTopic(t); open(t, root, fresh).Resumed[fresh.Name] != s.Name {
		t.Error("the first reader's note is lost")
	}
}

func TestATopicsSubscriptionIsKeptUnlessKnownToBeDrained(t *testing.T) {
	type run struct{ crashes, byItself, restarted, stopsAfterN bool }
	signalled, idle, crashed := run{}, run{byItself: true}, run{crashes: true}
	for name, c := range map[string]struct {
		runs []run
		kept bool
	}{
		"signalled":             {[]run{signalled}, true},
		"idle":                  {[]run{idle}, false},
		"idle after a stop":     {[]run{signalled, idle}, false},
		"idle after a crash":    {[]run{signalled, crashed, signalled, idle}, true},
		"idle after a restart":  {[]run{{byItself: true, restarted: true}}, true},
		"ended by other limits": {[]run{{byItself: true, stopsAfterN: true}}, true},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			var kept []string
			var j *Job
			for _, r := range c.runs {
				s := ofTopic(t)
				s.EndsWhenIdle = !r.stopsAfterN
				if j = open(t, root, s); !r.crashes {
					kept = j.Stopped(r.byItself, r.restarted)
				}
				j.Close()
			}
			folderStays, fresh := exists(j.Path), ofTopic(t)
			resumed := open(t, root, fresh).Resumed[fresh.Name]
			if slices.Contains(kept, resumed) != c.kept || (resumed != "") != c.kept || folderStays != c.kept {
				t.Errorf("kept %q, resumed %q, and the job's folder stays: %v", kept, resumed, folderStays)
			}
		})
	}
}

func TestADamagedNoteLeadsToNoOtherSubscription(t *testing.T) {
	root, s := t.TempDir(), ofTopic(t)
	for _, damaged := range []string{"", s.Name[:len(s.Name)-1], s.Name[:len(s.Name)-1] + "\x00", strings.Replace(s.Name, "tmp", "own", 1)} {
		j := open(t, root, ofTopic(t))
		j.Close()
		must(t, os.WriteFile(filepath.Join(j.topics[0].folder, noteFile), []byte(damaged), 0o600))
		next := open(t, root, ofTopic(t))
		if len(next.Resumed) > 0 || next.Stopped(false, false) == nil {
			t.Errorf("%q gave %+v", damaged, next)
		}
		next.Close()
	}
}
