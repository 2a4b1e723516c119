package local

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// A tool is a program that must be installed.
type tool struct {
	// commands are the names that it may have.
	commands []string
	// product is what to install, and debian its package there.
	product, debian string
}

var (
	java  = tool{[]string{"java"}, "Java 11 or later", "default-jre-headless"}
	javac = tool{[]string{"javac"}, "a JDK", "default-jdk-headless"}
	maven = tool{[]string{"mvn"}, "Maven", "maven"}
	pip   = tool{[]string{"pip3", "pip"}, "Python's pip", "python3-pip"}
)

// path is empty if the tool is not installed.
func (t tool) path() string {
	for _, command := range t.commands {
		if path, err := exec.LookPath(command); err == nil {
			return path
		}
	}
	return ""
}

// require names all the missing tools at once.
func require(who string, tools ...tool) error {
	var missing, packages []string
	for _, t := range tools {
		if t.path() == "" {
			missing, packages = append(missing, fmt.Sprintf("%s (%s)", t.commands[0], t.product)), append(packages, t.debian)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("%s needs what is not on the PATH: %s. On Debian or Ubuntu: apt install %s", who, strings.Join(missing, ", "), strings.Join(packages, " "))
}

func (t tool) run(ctx context.Context, dir string, args ...string) error {
	cmd := exec.CommandContext(ctx, t.path(), args...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("fetching Flink and Beam with %s (%s): %w\n%s", t.commands[0], t.product, err, output)
	}
	return nil
}
