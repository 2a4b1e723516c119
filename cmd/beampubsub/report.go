package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/grpclog"

	"github.com/beampubsub/beampubsub/internal/message/lines"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/residue"
)

// logFormat is the form of everything on standard error.
type logFormat string

const (
	textLog logFormat = "text"
	jsonLog logFormat = "json"
)

func (f *logFormat) flag() pflag.Value {
	return choice(f, "text or json", string(textLog), string(jsonLog))
}

// logFormatOf finds the format ahead of the other flags, since a mistake in
// those must be reported in it.
func logFormatOf(args []string) (format logFormat) {
	flag := format.flag()
	_ = flag.Set(os.Getenv(variableOf("log-format"))) // A wrong value is reported with the others.
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.Var(flag, "log-format", "")
	_ = flags.Parse(args)
	return format
}

func (a *app) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: slog.LevelInfo, ReplaceAttr: attrInFlags}
	if a.verbose {
		options.Level = slog.LevelDebug
	}
	if a.logFormat != jsonLog {
		return slog.New(slog.NewTextHandler(a.console, options))
	}
	options.ReplaceAttr = func(groups []string, attr slog.Attr) slog.Attr {
		if attr.Value.Kind() == slog.KindDuration { // It would be a bare count of nanoseconds.
			return slog.String(attr.Key, attr.Value.Duration().String())
		}
		return attrInFlags(groups, attr)
	}
	return slog.New(slog.NewJSONHandler(a.console, options))
}

// routeLogs sends what the process logs to the console.
func (a *app) routeLogs() {
	logger := a.logger()
	slog.SetDefault(logger)
	// gRPC writes to standard error by itself, unless its own variable asks for more.
	if a.logFormat == jsonLog || os.Getenv("GRPC_GO_LOG_SEVERITY_LEVEL") == "" {
		grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, slog.NewLogLogger(logger.Handler(), slog.LevelError).Writer()))
	}
}

func (a *app) summarize(counts metrics.Counts, elapsed time.Duration) {
	if a.logFormat == jsonLog {
		seconds := slog.Float64("seconds", elapsed.Round(time.Millisecond).Seconds())
		a.logger().LogAttrs(context.Background(), slog.LevelInfo, "summary", append(a.figures.Attrs(counts), seconds)...)
		return
	}
	fmt.Fprintln(a.console, a.figures.Summary(counts, elapsed))
}

func (a *app) complain(err error) {
	text := err.Error()
	if a.verbose {
		text = fmt.Sprintf("%+v", err)
	}
	if a.logFormat == jsonLog {
		a.logger().Error("the command failed", "error", text)
		return
	}
	parts := strings.Split(strings.ReplaceAll(inFlags(text), "\t", "  "), "\n")
	for i := range parts {
		parts[i] = lines.Escape(parts[i])
	}
	fmt.Fprintf(a.console, "beampubsub: %s\n", strings.Join(parts, "\n"))
}

func (a *app) printResidue() {
	for _, count := range residue.Snapshot() {
		switch {
		case count.Value == 0:
		case a.logFormat == jsonLog:
			a.logger().Warn("residue", "metric", count.Metric(), "value", count.Value)
		default:
			fmt.Fprintln(a.console, count.Metric(), count.Value)
		}
	}
}
