package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/transfer"
	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/launch"
	"github.com/beampubsub/beampubsub/internal/message/lines"
)

// clientFlags are those of the commands that connect. Each declares the groups
// that it needs, and calls resolve before it uses them.
type clientFlags struct {
	connection connector.Connection
	project    string
	restarts   int
	stateDir   string

	reading            transfer.Reading
	timestampAttribute string

	writing         publisher.Config
	deadLetterTopic string

	filter filterValue
}

func (f *clientFlags) declareSubscription(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVar(&f.reading.Subscription, "subscription", "", usage+" (required)")
}

func (f *clientFlags) declareConnection(flags *pflag.FlagSet) {
	flags.StringVar(&f.project, "project", "", "the project `ID` of short names (default $GOOGLE_CLOUD_PROJECT)")
	flags.StringVar(&f.connection.Emulator, "emulator", "", "an emulator's `HOST:PORT`: plain text, no credentials (default $PUBSUB_EMULATOR_HOST)")
	flags.StringVar(&f.connection.Endpoint, "endpoint", "", "a regional endpoint's `HOST:PORT`, in place of the global one")
	flags.StringVar(&f.connection.CredentialsFile, "credentials-file", "", "the `PATH` of credentials, in place of Application Default Credentials")
	flags.Var(integer(&f.restarts, launch.DefaultRestarts, -1, math.MaxInt), "restarts", "restarts in a row after a failure that may pass; -1 is no limit")
}

func (f *clientFlags) declareReading(flags *pflag.FlagSet) {
	r := &f.reading
	flags.Var(durationFrom(&r.UntilIdle, 0, 0), "until-idle", "stop once the subscription has been empty for so long")
	flags.StringVar(&f.timestampAttribute, "timestamp-attribute", "", "take event time from the attribute `NAME`, not from the publish time")
	flags.StringVar(&r.IDAttribute, "id-attribute", "", "remove duplicates, by the attribute `NAME`")
	flags.Var(integer(&r.Streams, 0, 1, subscriber.MaxStreams), "streams", "a fixed number of streams, of about 10 MB/s each (default: as many as the load needs)")
	flags.Var(integer(&r.MaxMessages, subscriber.DefaultMaxMessages, 1, math.MaxInt), "max-outstanding-messages", "flow control: messages received and not yet dealt with")
	flags.Var(size(&r.MaxBytes, subscriber.DefaultMaxBytes, math.MaxInt), "max-outstanding-bytes", "flow control: the size of those messages")
	flags.Var(duration(&r.MaxLease, subscriber.DefaultMaxLease), "max-lease", "the longest that a message is kept from being delivered again")
}

func (f *clientFlags) declareWriting(flags *pflag.FlagSet) {
	w := &f.writing
	flags.Var(duration(&w.DeliveryTimeout, publisher.DefaultDeliveryTimeout), "delivery-timeout", "how long one message may take to publish, retries included")
	flags.Var(integer(&w.BatchMessages, limits.RequestMessages, 1, limits.RequestMessages), "batch-messages", "the most messages in a request")
	flags.Var(size(&w.BatchBytes, publisher.DefaultBatchBytes, limits.RequestBytes), "batch-bytes", "the most bytes in a request; a larger message goes alone")
	flags.Var(durationFrom(&w.Linger, publisher.DefaultLinger, 0), "linger", "the longest that a request waits to be filled")
	flags.Var(size(&w.Budget, publisher.DefaultBudget, math.MaxInt), "memory-budget", "the size of the messages that may wait to be published")
	flags.BoolVar(&w.Gzip, "gzip", false, "compress requests on the wire")
}

func (f *clientFlags) declareStateDir(flags *pflag.FlagSet) {
	flags.StringVar(&f.stateDir, "state-dir", "", "the `DIR` in which a job with windows keeps its progress on Prism (default $STATE_DIRECTORY, or ~/.local/state/beampubsub)")
}

func (f *clientFlags) declareRate(flags *pflag.FlagSet) {
	flags.Var(perSecond(&f.writing.Rate), "rate", "publish at most so many messages a second")
}

// declareFilter is given what becomes of the messages that do not match.
func (f *clientFlags) declareFilter(flags *pflag.FlagSet, others string) {
	flags.Var(&f.filter, "filter", "publish only what matches, in the syntax of a subscription's filter; the others "+others)
}

func declareFormat[T ~string](cmd *cobra.Command, target *T, usage, want string, words ...string) {
	cmd.Flags().Var(choice(target, want, words...), "format", usage)
	completeWith(cmd, "format", words...)
}

func declareLineFormat(cmd *cobra.Command, target *lines.Format) {
	declareFormat(cmd, target, "a message's data on each line, Pub/Sub's JSON for it, or plain JSON by the topic's schema",
		"json, lines or jsonl", string(lines.Lines), string(lines.JSONL), string(lines.JSON))
}

func completeWith(cmd *cobra.Command, flag string, choices ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

// readAheadAtARate is how much work a command with --rate takes from its subscription.
const readAheadAtARate = 30 * time.Second

// resolve completes names and fills in the environment's defaults.
func (f *clientFlags) resolve(cmd *cobra.Command, required ...string) (err error) {
	var missing []string
	for _, name := range required {
		if cmd.Flag(name).Value.String() == "" {
			missing = append(missing, "--"+name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s needs %s", cmd.Name(), strings.Join(missing, " and "))
	}
	// An empty value, as from a shell variable that is not set, must not lead to the real service.
	if cmd.Flags().Changed("emulator") && f.connection.Emulator == "" {
		return errors.New("--emulator is empty: write HOST:PORT, or leave it out")
	}
	if f.connection, err = dial.Resolve(f.connection); err != nil {
		return err
	}
	f.reading.Connection, f.writing.Connection = f.connection, f.connection
	f.project = projectOr(f.project)
	if f.writing.Rate > 0 && !cmd.Flags().Changed("max-outstanding-messages") {
		// What waits for the rate must not outlast its lease.
		window := min(readAheadAtARate, f.reading.MaxLease/4)
		f.reading.MaxMessages = int(min(float64(f.reading.MaxMessages), math.Ceil(f.writing.Rate*window.Seconds())))
	}
	return cmp.Or(
		f.complete("--subscription", &f.reading.Subscription, names.Subscription),
		f.complete("--topic", &f.writing.Topic, names.Topic),
		f.complete("--dead-letter-topic", &f.deadLetterTopic, names.Topic),
	)
}

func projectOr(flag string) string {
	return strings.TrimPrefix(cmp.Or(flag, strings.TrimSpace(os.Getenv("GOOGLE_CLOUD_PROJECT"))), "projects/")
}

func (f *clientFlags) complete(flag string, name *string, inFull func(project, name string) (string, error)) error {
	if *name == "" {
		return nil
	}
	full, err := inFull(f.project, *name)
	switch {
	case err != nil && f.project == "" && !strings.Contains(*name, "/"):
		return fmt.Errorf("%s: %w, give --project, or set GOOGLE_CLOUD_PROJECT", flag, err)
	case err != nil:
		return fmt.Errorf("%s: %w", flag, err)
	}
	*name = full
	return nil
}

func (f *clientFlags) policy(shutdownTimeout time.Duration) transfer.Policy {
	return transfer.Policy{ShutdownTimeout: shutdownTimeout, Restarts: f.restarts}
}

func (f *clientFlags) publisherConfig() publisher.Config {
	config := f.writing
	config.Linger = cmp.Or(config.Linger, publisher.Off)
	return config
}

func (f *clientFlags) sourceOptions() []source.Option {
	r := f.reading
	options := []source.Option{
		source.Connect(f.connection), source.FlowControl(r.MaxMessages, r.MaxBytes), source.MaxLease(r.MaxLease),
	}
	if r.Streams > 0 {
		options = append(options, source.Streams(r.Streams))
	}
	if r.UntilIdle > 0 {
		options = append(options, source.StopWhenIdle(r.UntilIdle))
	}
	if f.timestampAttribute != "" {
		options = append(options, source.TimestampAttribute(f.timestampAttribute))
	}
	if r.IDAttribute != "" {
		options = append(options, source.IDAttribute(r.IDAttribute))
	}
	return options
}

func (f *clientFlags) sinkOptions() []sink.Option {
	w := f.writing
	options := []sink.Option{
		sink.Connect(f.connection), sink.DeliveryTimeout(w.DeliveryTimeout), sink.MaxRefusals(w.MaxRefusals),
		sink.Batch(w.BatchMessages, w.BatchBytes), sink.Linger(w.Linger), sink.MemoryBudget(w.Budget),
	}
	if w.Rate > 0 {
		options = append(options, sink.RateLimit(w.Rate))
	}
	if w.Gzip {
		options = append(options, sink.Gzip())
	}
	if f.deadLetterTopic != "" {
		options = append(options, sink.DeadLetterTopic(f.deadLetterTopic))
	}
	return options
}
