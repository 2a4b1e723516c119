package local

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The tests that start Java are in integration/flink.

func TestEveryMissingToolIsNamed(t *testing.T) {
	bin := t.TempDir()
	for _, name := range []string{"java", "pip"} {
		if err := os.WriteFile(filepath.Join(bin, name), nil, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", bin)
	err := Run(t.Context(), Config{Dir: t.TempDir(), Cache: t.TempDir()}, io.Discard)
	const want = "PATH: javac (a JDK), mvn (Maven). On Debian or Ubuntu: apt install default-jdk-headless maven"
	if err == nil || !strings.HasSuffix(err.Error(), want) {
		t.Errorf("got %v, want it to end in %q", err, want)
	}
}

func TestDirectoryHasOneClusterAtATime(t *testing.T) {
	first := &cluster{Config: Config{Dir: t.TempDir()}}
	release, err := first.claimDir()
	if err != nil {
		t.Fatal(err)
	}
	if err := Run(t.Context(), first.Config, io.Discard); err == nil || !strings.Contains(err.Error(), "already runs") {
		t.Errorf("got %v, want a refusal", err)
	}
	release()
	if release, err = first.claimDir(); err != nil {
		t.Fatal(err)
	}
	release()
}

func TestDirectoryKeepsItsPorts(t *testing.T) {
	first := &cluster{Config: Config{Dir: t.TempDir()}}
	if err := first.configure(t.Context()); err != nil {
		t.Fatal(err)
	}
	usual := Config{Dir: first.Dir, JobPort: UsualPort, RESTPort: UsualPort}
	second := &cluster{Config: usual}
	if err := second.configure(t.Context()); err != nil || second.Config != first.Config {
		t.Fatalf("got %+v, %v; want %+v", second.Config, err, first.Config)
	}

	// On another port, submitters would reach whatever has taken the old one.
	taken, err := listen(first.RESTPort)
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	if err := (&cluster{Config: usual}).configure(t.Context()); err == nil || !strings.Contains(err.Error(), "--rest-port") {
		t.Errorf("got %v, want a refusal that names the flag", err)
	}
}
