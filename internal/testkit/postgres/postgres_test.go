package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
)

// childVariable makes the test binary launch a server, and hold it until its input ends.
const childVariable = "BEAMPUBSUB_TEST_LAUNCH_POSTGRES"

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		m.Run()
		return
	}
	s, err := Launch()
	if err != nil {
		panic(err)
	}
	defer s.Close()
	fmt.Fprintf(os.Stderr, "launched in %s\n", s.dir)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func execute(t *testing.T, s *Server, sql string) (rows int64, err error) {
	conn, err := pgx.Connect(t.Context(), s.URL())
	if err != nil {
		return 0, err
	}
	defer conn.Close(t.Context())
	tag, err := conn.Exec(t.Context(), sql)
	return tag.RowsAffected(), err
}

func TestDataOutlastsARestartAndNothingOutlastsClose(t *testing.T) {
	t.Setenv("PGDATA", t.TempDir())
	s := New(t)
	if _, err := execute(t, s, "CREATE TABLE kept AS SELECT 1"); err != nil {
		t.Fatal(err)
	}
	s.Stop()
	squatter, err := net.Listen("tcp", "127.0.0.1:"+s.port)
	if err != nil {
		t.Fatalf("a stopped server has its port: %v", err)
	}
	if err := s.Start(); !errors.Is(err, errPortTaken) {
		t.Errorf("with its port taken, got %v", err)
	}
	squatter.Close()

	if err := s.Start(); err != nil {
		t.Fatal(err)
	}
	if rows, err := execute(t, s, "TABLE kept"); rows != 1 {
		t.Errorf("got %d rows and %v, want 1 row", rows, err)
	}
	s.Close()
	if _, err := os.Stat(s.dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the folder is left: %v", err)
	}
}

func TestTheServerEndsWithAKilledParent(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux signals a process when its parent dies")
	}
	if _, err := find(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), childVariable+"=1")
	if _, err := cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	parent := testbinary.StartCommand(t, cmd)
	dir := parent.AwaitStderr(`launched in (.+)\n`)[1]
	defer os.RemoveAll(dir)
	// The server removes this file last, when its children have gone.
	ended := func() bool {
		_, err := os.Stat(filepath.Join(dir, "data", "postmaster.pid"))
		return errors.Is(err, os.ErrNotExist)
	}
	if ended() {
		t.Fatal("the server is not running")
	}
	parent.Kill()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := broker.Await(ctx, ended); err != nil {
		t.Errorf("the server still runs: %v", err)
	}
}

func TestTheNewestVersionIsFoundOffThePath(t *testing.T) {
	root := t.TempDir()
	t.Setenv("PATH", root)
	defer func(pattern string) { versionedPrograms = pattern }(versionedPrograms)
	versionedPrograms = filepath.Join(root, "*", "bin", "initdb")
	if _, err := Launch(); !errors.Is(err, ErrNotInstalled) {
		t.Errorf("with no version, got %v", err)
	}
	for _, version := range []string{"9.6", "17", "15"} {
		if err := os.MkdirAll(filepath.Join(root, version, "bin", "initdb"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if bin, err := find(); bin != filepath.Join(root, "17", "bin") {
		t.Errorf("got %q and %v, want version 17", bin, err)
	}
}
