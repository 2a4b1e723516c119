package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/progress"
	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/transfer"
	"github.com/beampubsub/beampubsub/internal/message/lines"
)

func (a *app) publish() *cobra.Command {
	var (
		f       clientFlags
		given   schemaFlags
		publish transfer.Publish
	)
	cmd := &cobra.Command{
		Use:   "publish --topic T [FILE or -]",
		Short: "Publish the lines of a file",
		Long: `Publish a file, or standard input, one message a line. Blank lines are skipped.
A bad record ends the command, with its line number and how many were published.

With --format jsonl a line has "data" (base64) or "text", and may have
"attributes" and "orderingKey". Each ordering key keeps the order of the file.
That format also reads what "gcloud pubsub subscriptions pull --format=json" prints.

With --format json a line is a value in plain JSON, which is encoded by the
topic's Avro or protobuf schema.`,
		Example: `  beampubsub publish --project shop --topic orders orders.txt
  echo '{"text":"hello","attributes":{"lang":"en"}}' |
      beampubsub publish --project shop --topic orders --format jsonl`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := f.resolve(cmd, "topic"); err != nil {
				return err
			}
			if publish.Schema, err = given.resolve(publish.Format); err != nil {
				return err
			}
			publish.Policy, publish.Publisher, publish.Input = f.policy(a.shutdownTimeout), f.publisherConfig(), os.Stdin
			a.figures = progress.Figures{Publishes: true}
			if len(args) == 0 || args[0] == "-" {
				a.task, a.quiet = publish.Run, progress.IsTerminal(os.Stdin) // Someone is typing.
				return nil
			}
			a.task = func(ctx context.Context) error { return publishFile(ctx, publish, args[0]) }
			return nil
		},
	}
	cmd.Flags().StringVar(&f.writing.Topic, "topic", "", "the `NAME` of the topic to publish to (required)")
	declareLineFormat(cmd, &publish.Format)
	given.declare(cmd)
	cmd.Flags().Var(textEncoding(&publish.Encoding), "encoding", "the encoding of an input with no byte order mark, such as utf-16le or windows-1252 (default: its bytes as they are)")
	cmd.Flags().Var(integer(&publish.FromLine, 0, 1, math.MaxInt), "from-line", "skip what begins before this line, to go on after a stop")
	f.declareRate(cmd.Flags())
	f.declareConnection(cmd.Flags())
	f.declareWriting(cmd.Flags())
	return cmd
}

func publishFile(ctx context.Context, publish transfer.Publish, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	publish.Input = file
	err = publish.Run(ctx)
	if _, inFile := errors.AsType[*lines.LineError](err); inFile {
		return fmt.Errorf("%s: %w", path, err)
	}
	return err
}

func (a *app) tail() *cobra.Command {
	var (
		f     clientFlags
		given schemaFlags
		tail  transfer.Tail
	)
	cmd := &cobra.Command{
		Use:   "tail --subscription S",
		Short: "Print a subscription's messages",
		Long: `Print a subscription's messages. It only looks: it takes at most 10, and hands
them back as soon as it has them or the subscription has been idle for 2s.

With --ack it runs on, and acks each message once it is written. What it writes
with --format jsonl, publish reads back without loss. With no --format it stops at
a message that a plain line cannot hold whole, such as one with attributes.

With --format json each message is decoded into plain JSON, by the revision of
the Avro or protobuf schema that it names.`,
		Example: `  beampubsub tail --project shop --subscription orders-in
  beampubsub tail --project shop --subscription orders-in \
      --ack --format jsonl --until-idle 5s > orders.jsonl`,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := f.resolve(cmd, "subscription"); err != nil {
				return err
			}
			if tail.Schema, err = given.resolve(tail.Format); err != nil {
				return err
			}
			if !tail.Ack && tail.Max == 0 && cmd.Flags().Changed("max") {
				return errors.New("--max 0, for no limit, needs --ack")
			}
			tail.Policy, tail.Reading, tail.TimestampAttribute, tail.Output = f.policy(a.shutdownTimeout), f.reading, f.timestampAttribute, os.Stdout
			tail.MayDrop = cmd.Flags().Changed("format")
			if !tail.Ack && !cmd.Flags().Changed("max-outstanding-bytes") {
				tail.MaxBytes = 0 // Without --ack, tail has a default of its own.
			}
			// The messages may be on their way to the same screen.
			a.task, a.figures, a.quiet = tail.Run, progress.Figures{Reads: true}, !transfer.IsFile(os.Stdout)
			return nil
		},
	}
	f.declareSubscription(cmd, "the `NAME` of the subscription to read")
	declareLineFormat(cmd, &tail.Format)
	given.declare(cmd)
	cmd.Flags().StringVar(&given.revision, "schema-revision", "", "with --schema, the `ID` of the one revision whose messages it reads; the others are fetched")
	cmd.Flags().Var(integer(&tail.Max, 0, 0, math.MaxInt), "max", "stop after so many messages (default 10, or no limit with --ack)")
	cmd.Flags().BoolVar(&tail.Ack, "ack", false, "ack each message once it is written, and run on")
	f.declareConnection(cmd.Flags())
	f.declareReading(cmd.Flags())
	return cmd
}

func (a *app) redrive() *cobra.Command {
	var (
		f      clientFlags
		dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "redrive --subscription S",
		Short: "Publish dead letters again",
		Long: `Publish dead letters again, byte for byte: the records that beampubsub writes,
and what a subscription's dead-letter policy has forwarded. Each goes to the topic
that refused it, or else to the one that it was read from, whose other
subscriptions will see it again.

A record that cannot be read, or is refused again, is reported and stays in the
subscription. The others still go through, and the exit status is 1.`,
		Example: `  beampubsub redrive --project shop --subscription refused-in --dry-run
  beampubsub redrive --project shop --subscription refused-in --until-idle 5s \
      --filter 'attributes.dead_letter_reason = "refused"' --rate 100`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.resolve(cmd, "subscription"); err != nil {
				return err
			}
			redrive := transfer.Redrive{Policy: f.policy(a.shutdownTimeout), Reading: f.reading, Publisher: f.publisherConfig(), Filter: f.filter.Filter}
			if dryRun {
				redrive.DryRun, a.quiet = os.Stdout, true // The table goes to the same screen.
			}
			a.task, a.figures = redrive.Run, progress.Figures{Reads: true, Publishes: !dryRun}
			return nil
		},
	}
	f.declareSubscription(cmd, "the `NAME` of a subscription to the dead-letter topic")
	cmd.Flags().StringVar(&f.writing.Topic, "topic", "", "the `NAME` of a topic for all of them, in place of each one's own")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the counts by cause and topic, and publish and ack nothing")
	f.declareFilter(cmd.Flags(), "stay in the subscription")
	f.declareRate(cmd.Flags())
	f.declareConnection(cmd.Flags())
	f.declareReading(cmd.Flags())
	f.declareWriting(cmd.Flags())
	cmd.Flag("timestamp-attribute").Usage = "the attribute `NAME` with the event time, which changes nothing here"
	return cmd
}
