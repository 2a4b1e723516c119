package otlp

import (
	"strings"
	"testing"
)

// The clients are never started, so nothing is dialled.
func TestAnEndpointMustBeAURL(t *testing.T) {
	const general, traces = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf")
	for _, name := range []string{general, traces} {
		for endpoint, valid := range map[string]bool{
			"http://127.0.0.1:4318":   true,
			" HTTPS://127.0.0.1/otel": true, //nolint:gocritic // The space is what is tested.
			"127.0.0.1:4318":          false,
			"localhost:4318":          false,
			"localhost":               false,
			"http://:4318":            false,
		} {
			t.Setenv(general, "")
			t.Setenv(traces, "")
			t.Setenv(name, endpoint)
			if _, err := newClient(); valid != (err == nil) || err != nil && !strings.Contains(err.Error(), name) {
				t.Errorf("%s=%s: got %v, want valid to be %v", name, endpoint, err, valid)
			}
		}
	}
}
