package integration

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"
)

const moduleRoot = ".."

// parsers are the packages that read bytes from outside.
var parsers = []string{
	"internal/message/eventtime",  // timestamps
	"internal/client/names",       // resource names
	"internal/message/lines",      // jsonl
	"internal/message/fastjson",   // payloads in JSON
	"internal/archive/format",     // archives
	"internal/message/deadletter", // dead-letter records
	"internal/client/subscriber",  // StreamingPull's responses
	"internal/client/accumulator", // Publish's requests
}

var fuzzFunction = regexp.MustCompile(`(?m)^func (Fuzz\w*)\(`)

// fuzzTargets returns the names of the module's fuzz targets, by directory.
func fuzzTargets(t *testing.T) map[string][]string {
	targets, module := map[string][]string{}, os.DirFS(moduleRoot)
	err := fs.WalkDir(module, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(module, name)
		for _, match := range fuzzFunction.FindAllSubmatch(source, -1) {
			targets[path.Dir(name)] = append(targets[path.Dir(name)], string(match[1]))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return targets
}

func TestEveryParserHasAFuzzTarget(t *testing.T) {
	targets := fuzzTargets(t)
	for _, parser := range parsers {
		if len(targets[parser]) == 0 {
			t.Errorf("%s has no fuzz target", parser)
		}
	}
}

func TestFuzzing(t *testing.T) {
	if !*long {
		t.Skip("it needs -long; without that, each package's tests run only the seeds")
	}
	executions := regexp.MustCompile(`execs: (\d+)`)
	for directory, names := range fuzzTargets(t) {
		for _, name := range names {
			t.Run(path.Base(directory)+"."+name, func(t *testing.T) {
				fuzz := exec.CommandContext(t.Context(), "go", "test", "./"+directory, "-run", "^$", "-fuzz", "^"+name+"$", "-fuzztime", "5s", "-fuzzminimizetime", "20x")
				fuzz.Dir = moduleRoot
				output, err := fuzz.CombinedOutput()
				counts := executions.FindAllSubmatch(output, -1)
				if err != nil || len(counts) == 0 {
					t.Fatalf("%v: %v\n%s", fuzz, err, output)
				}
				t.Logf("%s inputs", counts[len(counts)-1][1])
			})
		}
	}
}
