package monitoring_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/beampubsub/beampubsub/monitoring"
)

func askFrom(client, path string, header http.Header) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	request.RemoteAddr, request.Header = client, header
	monitoring.Handler().ServeHTTP(response, request)
	return response
}

func TestProfilesAreOnlyForLoopback(t *testing.T) {
	for _, path := range []string{"/debug/pprof", "/debug/pprof/", "/debug/pprof/heap", "/debug/pprof/goroutine?debug=2", "/debug/pprof/profile?seconds=0.01", "/debug/pprof/trace?seconds=0.01"} {
		for client, want := range map[string]int{
			"127.0.0.1:4000": http.StatusOK, "[::1]:4000": http.StatusOK, "[::ffff:127.0.0.1]:4000": http.StatusOK,
			"192.0.2.1:4000": http.StatusForbidden, "[2001:db8::1]:4000": http.StatusForbidden, "": http.StatusForbidden,
		} {
			if got := askFrom(client, path, nil).Code; got != want {
				t.Errorf("%s from %q: status %d, want %d", path, client, got, want)
			}
		}
		if got := askFrom("127.0.0.1:4000", path, http.Header{"X-Forwarded-For": {"192.0.2.1"}}).Code; got != http.StatusForbidden {
			t.Errorf("%s through a proxy: status %d", path, got)
		}
	}
	if _, pattern := http.DefaultServeMux.Handler(httptest.NewRequest(http.MethodGet, "/debug/pprof/", nil)); pattern != "" {
		t.Errorf("linking the connector serves %s on a program's own server", pattern)
	}
}

func TestProfilesAreWhatGoToolPprofReads(t *testing.T) {
	const client = "127.0.0.1:4000"
	for path, want := range map[string]string{"heap": "inuse_space", "profile?seconds=0.01": "cpu"} {
		p, err := profile.Parse(askFrom(client, "/debug/pprof/"+path, nil).Body)
		if err != nil || p.SampleType[len(p.SampleType)-1].Type != want {
			t.Errorf("%s: %v, %v", path, p, err)
		}
	}
	if text := askFrom(client, "/debug/pprof/goroutine?debug=2", nil).Body.String(); !strings.Contains(text, t.Name()) {
		t.Errorf("the stacks lack this test's:\n%s", text)
	}
	for path, want := range map[string]int{"nothing": http.StatusNotFound, "profile?seconds=NaN": http.StatusBadRequest, "trace?seconds=601": http.StatusBadRequest} {
		if got := askFrom(client, "/debug/pprof/"+path, nil).Code; got != want {
			t.Errorf("%s: status %d, want %d", path, got, want)
		}
	}
}
