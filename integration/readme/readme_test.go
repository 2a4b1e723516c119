package readme

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

const module = "github.com/beampubsub/beampubsub"

func TestTheProgramRunsInAModuleOfItsOwn(t *testing.T) {
	root, dir := must(filepath.Abs("../..")), t.TempDir()
	read := func(name string) string { return string(must(os.ReadFile(filepath.Join(root, name)))) }
	// Starting from our requirements spares the download that `go mod tidy` would make.
	for name, content := range map[string]string{
		"main.go": regexp.MustCompile("(?s)```go\n(.*?)```").FindStringSubmatch(read("README.md"))[1],
		"go.mod":  strings.Replace(read("go.mod"), module, "shout", 1) + "\nrequire " + module + " v0.0.0\nreplace " + module + ` => "` + filepath.ToSlash(root) + "\"\n",
		"go.sum":  read("go.sum"),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	build := exec.Command("go", "build", "-o", "shout.exe")
	build.Dir = dir
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}

	const words, shouts = "projects/demo/subscriptions/words-sub", "projects/demo/subscriptions/shouts-sub"
	ps := pubsubtest.New(t, pubsubtest.Topic("projects/demo/topics/words", words), pubsubtest.Topic("projects/demo/topics/shouts", shouts))
	t.Setenv("PUBSUB_EMULATOR_HOST", ps.Addr())
	program := testbinary.StartCommand(t, exec.Command(filepath.Join(dir, "shout.exe")))
	ps.Publish("projects/demo/topics/words", pubsubtest.Text("hello")...)
	if got := string(ps.Await(shouts, 1)[0].Data); got != "HELLO" {
		t.Errorf("got %q", got)
	}
	program.Signal(os.Interrupt)
	if result := program.Wait(time.Minute); result.Status != 0 || result.Stderr != "" || ps.Stats(words).Backlog != 0 {
		t.Errorf("got %+v, and %+v", result, ps.Stats(words))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
