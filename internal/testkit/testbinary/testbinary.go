// Package testbinary runs the beampubsub command as a black box, for tests in
// any package:
//
//	relay := testbinary.Start(t, "relay", "--emulator", addr, ...)
//	relay.Signal(syscall.SIGTERM)
//	result := relay.Wait(5 * time.Second)
package testbinary

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

const mainPackage = "github.com/beampubsub/beampubsub/cmd/beampubsub"

// build has "go run" link the command and name the binary in place of running
// it. The first run leaves it in the build cache, where the next finds it: so
// every test package shares one binary, and none has to remove it.
var build = sync.OnceValues(func() (path string, err error) {
	for range 3 {
		if path, err = goCommand("run", "-exec", "echo", mainPackage); err != nil {
			return "", err
		}
		if _, err = os.Stat(path); err == nil {
			return path, dependOnSources()
		}
	}
	return "", err
})

// dependOnSources lists the module's directories. The go command notes that,
// and so does not reuse a test's result once the binary's sources have changed.
func dependOnSources() error {
	root, err := goCommand("list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return err
	}
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		if path != root && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return nil
	})
}

func goCommand(args ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s", cmd, err, &complaints)
	}
	return strings.TrimSpace(string(output)), nil
}

// Path returns the command's binary, built once and without the race detector.
func Path(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Command returns the command with args, for a test that sets its input, output
// or environment before StartCommand. The developer's own emulator, project, flags
// and credentials are left out of that environment.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Path(t), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		isFlag := strings.HasPrefix(variable, "BEAMPUBSUB_") && !strings.HasPrefix(variable, "BEAMPUBSUB_FLINK")
		return isFlag || strings.HasPrefix(variable, "PUBSUB_") || strings.HasPrefix(variable, "GOOGLE_")
	})
	return cmd
}

// Start starts the command with args.
func Start(t testing.TB, args ...string) *Process {
	t.Helper()
	return StartCommand(t, Command(t, args...))
}

// Run runs the command with args to its end, with stdin as its input.
func Run(t testing.TB, stdin string, args ...string) Result {
	t.Helper()
	cmd := Command(t, args...)
	cmd.Stdin = strings.NewReader(stdin)
	return StartCommand(t, cmd).Wait(patience)
}
