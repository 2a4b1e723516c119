package jobservice

import (
	"context"
	"log"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/harness"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/hooks"
	beamlog "github.com/apache/beam/sdks/v2/go/pkg/beam/log"
)

var quieting sync.Mutex

// quietBeam lowers what Prism and the harness log to the debug level: their failures reach the
// caller as the job's error. Both log through slog's default logger, so that is wrapped, and
// wrapped again if the program has replaced it since.
func quietBeam() {
	quieting.Lock()
	defer quieting.Unlock()

	// This hook would send the whole process's lines to whichever job started last, and
	// drop them once that job has ended.
	hooks.RegisterHook(harness.DefaultRemoteLoggingHook, func([]string) hooks.Hook { return hooks.Hook{} })
	beamlog.SetLogger(beamLogger{})

	current := slog.Default().Handler()
	if _, ok := current.(quietHandler); ok {
		return
	}
	// SetDefault points package log at the new handler, but slog's built-in handler writes
	// to package log: undo that, or the two would call each other.
	installed := make(chan struct{})
	defer close(installed)
	writer, flags := log.Writer(), log.Flags()
	slog.SetDefault(slog.New(quietHandler{current, installed}))
	log.SetOutput(writer)
	log.SetFlags(flags)
}

// A quietHandler passes records on, those of Beam's machinery at the debug level.
type quietHandler struct {
	slog.Handler
	installed <-chan struct{}
}

func (h quietHandler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level > slog.LevelDebug && inBeamMachinery(r.PC) {
		if r.Level = slog.LevelDebug; !h.Enabled(ctx, r.Level) {
			return nil
		}
	}
	select {
	case <-h.installed:
		return h.Handler.Handle(ctx, r)
	default: // the caller may hold package log's lock, which quietBeam is waiting for
		go func(r slog.Record) {
			<-h.installed
			_ = h.Handler.Handle(ctx, r) // slog.Logger drops this error too
		}(r.Clone())
		return nil
	}
}

func (h quietHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return quietHandler{h.Handler.WithAttrs(attrs), h.installed}
}

func (h quietHandler) WithGroup(name string) slog.Handler {
	return quietHandler{h.Handler.WithGroup(name), h.installed}
}

func inBeamMachinery(pc uintptr) bool {
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	name, ok := strings.CutPrefix(frame.Function, "github.com/apache/beam/sdks/v2/go/pkg/beam/")
	return ok && (strings.HasPrefix(name, "runners/prism") || strings.HasPrefix(name, "core/runtime/") || strings.HasPrefix(name, "core/util/reflectx"))
}

// A beamLogger writes the lines of Beam's package log to slog. Unlike Beam's own, it keeps the
// caller, by which a quietHandler tells the harness's lines from a DoFn's.
type beamLogger struct{}

// levels leaves out the severities that are slog.LevelInfo, which is zero.
var levels = map[beamlog.Severity]slog.Level{
	beamlog.SevDebug: slog.LevelDebug, beamlog.SevWarn: slog.LevelWarn, beamlog.SevError: slog.LevelError, beamlog.SevFatal: slog.LevelError,
}

func (beamLogger) Log(ctx context.Context, severity beamlog.Severity, depth int, msg string) {
	level := levels[severity]
	if ctx == nil {
		ctx = context.Background()
	}
	handler := slog.Default().Handler()
	if !handler.Enabled(ctx, level) {
		return
	}
	var caller [1]uintptr
	runtime.Callers(depth+2, caller[:])
	_ = handler.Handle(ctx, slog.NewRecord(time.Now(), level, msg, caller[0])) // slog.Logger drops this error too
}
