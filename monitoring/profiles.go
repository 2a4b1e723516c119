package monitoring

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"runtime/pprof"
	"runtime/trace"
	"slices"
	"strconv"
	"time"

	"github.com/googleapis/gax-go/v2"
)

// Importing net/http/pprof would also put its handlers, unguarded, on the
// http.DefaultServeMux of every program that links the connector.

const longestRecording = 10 * time.Minute

// recorders are the profiles that take some time, by their paths in net/http/pprof.
var recorders = map[string]struct {
	start          func(io.Writer) error
	stop           func()
	defaultSeconds string
}{
	"profile": {pprof.StartCPUProfile, pprof.StopCPUProfile, "30"},
	"trace":   {trace.Start, trace.Stop, "1"},
}

func serveProfile(w http.ResponseWriter, r *http.Request) {
	if !isFromLoopback(r) {
		http.Error(w, "profiles are only for clients on this machine: use kubectl port-forward, ssh -L or the like", http.StatusForbidden)
		return
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Type", "application/octet-stream")
	name := r.PathValue("name")
	if profile := pprof.Lookup(name); profile != nil {
		debug, _ := strconv.Atoi(r.FormValue("debug"))
		if debug > 0 {
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		}
		_ = profile.WriteTo(w, debug) // Fails only if the client has gone.
		return
	}
	recorder, found := recorders[name]
	if !found {
		listProfiles(w, name == "")
		return
	}
	seconds, err := strconv.ParseFloat(cmp.Or(r.FormValue("seconds"), recorder.defaultSeconds), 64)
	if inRange := seconds > 0 && seconds <= longestRecording.Seconds(); err != nil || !inRange {
		http.Error(w, fmt.Sprintf("seconds must be a number above 0, and at most %v", longestRecording.Seconds()), http.StatusBadRequest)
		return
	}
	length := time.Duration(seconds * float64(time.Second))
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(length + time.Minute)) // A server without deadlines needs none.
	if err := recorder.start(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer recorder.stop()
	_ = gax.Sleep(r.Context(), length) // A client that has gone ends the recording.
}

func listProfiles(w http.ResponseWriter, asked bool) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if !asked {
		w.WriteHeader(http.StatusNotFound)
	}
	fmt.Fprint(w, "Under /debug/pprof/, for go tool pprof:\nprofile?seconds=30\n")
	for _, profile := range pprof.Profiles() {
		fmt.Fprintln(w, profile.Name())
	}
	fmt.Fprint(w, "\nFor go tool trace:\ntrace?seconds=1\n\nAs text:\ngoroutine?debug=2\n")
}

// isFromLoopback is false for a request that a proxy on this machine says it has passed on.
func isFromLoopback(r *http.Request) bool {
	client, err := netip.ParseAddrPort(r.RemoteAddr)
	forwarded := slices.ContainsFunc([]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-Ip", "Via"}, func(name string) bool { return r.Header.Get(name) != "" })
	return err == nil && client.Addr().IsLoopback() && !forwarded
}
