package otlp

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
)

func variable(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// forms returns the two names of an OTLP variable. The name for traces comes first,
// since it overrides the general one.
func forms(name string) []string {
	return []string{"OTEL_EXPORTER_OTLP_TRACES_" + name, "OTEL_EXPORTER_OTLP_" + name}
}

func setting(name string) string {
	names := forms(name)
	return cmp.Or(variable(names[0]), variable(names[1]))
}

// ignore follows OpenTelemetry's rule for a value that is not supported. A cluster
// may set these variables for all its programs, so none may stop a job.
func ignore(name, want string) {
	slog.Warn(fmt.Sprintf("%s is ignored, since %q is not supported: write %s", name, variable(name), want))
}

// choice returns the first value of the variables that is supported, or "".
func choice(names []string, supported ...string) string {
	for _, name := range names {
		if value := variable(name); slices.Contains(supported, value) {
			return value
		} else if value != "" {
			ignore(name, strings.Join(supported, " or "))
		}
	}
	return ""
}

// size returns a variable's positive number, or fallback. The SDK panics at a negative one.
func size(name string, fallback int) int {
	if n, err := strconv.Atoi(variable(name)); err == nil && n > 0 {
		return n
	}
	if variable(name) != "" {
		ignore(name, "a number above zero")
	}
	return fallback
}

// checkEndpoint refuses a bare HOST:PORT, for which the SDK would send every span
// to its default collector, or nowhere.
func checkEndpoint() error {
	for _, name := range forms("ENDPOINT") {
		if variable(name) == "" {
			continue
		}
		if u, err := url.Parse(variable(name)); err != nil || u.Hostname() == "" && u.Scheme != "unix" {
			return fmt.Errorf("%s is not a URL: write http://HOST:PORT, or https:// for TLS, with gRPC too", name)
		}
		break
	}
	return nil
}
