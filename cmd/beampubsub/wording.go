package main

import (
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// flagWords maps the library's names for its options to the command's.
var flagWords = map[string]string{
	"sink.Write: ":  "", // The command's user has called no transform.
	"source.Read: ": "",

	"--environment_config or Flink.WorkerPool":    "--worker-pool",
	"--job_name or Flink.JobName":                 "--job-name",
	"Flink.RESTURL":                               "--flink-rest",
	"Flink.ResumeFrom":                            "--resume-from",
	"archive.FileBytes":                           "--file-bytes",
	"pipelines.AtStop":                            "--at-stop",
	"pipelines.AtStop(pipelines.FireWindows)":     "--at-stop fire",
	"pipelines.AtStop(pipelines.HandBackWindows)": "--at-stop hand-back",
	"pipelines.AtStop(pipelines.KeepWindows)":     "--at-stop keep",
	"pipelines.StateDir or BEAMPUBSUB_STATE_DIR":  "--state-dir",
	"pipelines.Wait":                              "--wait",
	"sink.DeadLetterTopic":                        "--dead-letter-topic",
	"sink.DeliveryTimeout":                        "--delivery-timeout",
	"sink.Linger":                                 "--linger",
	"sink.MaxRefusals":                            "--max-refusals",
	"source.DeadLetterTopic":                      "--dead-letter-topic",
	"source.SeekToTime":                           "beampubsub seek",
	"combine before the grouping, use shorter windows, or raise source.WindowMemory": "use shorter windows, or raise --window-messages",
	"source.MaxLease":                 "--max-lease",
	"source.RemoveRedeliveries":       "--exact",
	"source.Schema":                   "--schema",
	"source.Schema and that Revision": "--schema and that --schema-revision",
	"source.WatermarkDelay":           "--watermark-delay",

	"make such messages smaller before the sink, or take them from the Failed output instead": "or relay them to a topic that accepts them",
	"sink.DeadLetterTopic, sink.DropFailures, or a transform that reads the Failed output":    "--dead-letter-topic",
}

// phrase matches the longest of: a key of flagWords, a quotation (which may have
// been cut short), and a word or path. So users' text is passed over whole.
var phrase = func() *regexp.Regexp {
	entries := regexp.QuoteMeta(strings.Join(slices.Collect(maps.Keys(flagWords)), "\n"))
	pattern := regexp.MustCompile(`"(\\.|[^"\\\n])*"?|[\w./~+%-]*[\w/]|` + strings.ReplaceAll(entries, "\n", "|"))
	pattern.Longest()
	return pattern
}()

// inFlags rewords an error or a log line of the library's for the command's user.
func inFlags(text string) string {
	return phrase.ReplaceAllStringFunc(text, func(found string) string {
		if words, ok := flagWords[found]; ok {
			return words
		}
		return found
	})
}

// attrInFlags rewords a log line's message and error. Other attributes hold users' values.
func attrInFlags(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.MessageKey || attr.Key == "error" || attr.Key == "why" {
		return slog.String(attr.Key, inFlags(attr.Value.String()))
	}
	return attr
}
