package pubsubtest_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestDocsMatchTheTests(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return strings.ReplaceAll(string(text), "\r", "")
	}
	_, example, _ := strings.Cut(read("pipeline_test.go"), "\n)\n\n")
	var table strings.Builder
	for _, d := range differences {
		fmt.Fprintf(&table, "| %s | %s | %s |\n", d.name, d.broker, d.emulator)
	}
	for _, want := range []string{"```go\n" + example + "```", "|---|\n" + table.String() + "\n"} {
		if !strings.Contains(read("../docs/testing.md"), want) {
			t.Errorf("docs/testing.md should contain:\n%s", want)
		}
	}
}
