package main

import (
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/beampubsub/beampubsub/connector/archive"
	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/archive/rolling"
	"github.com/beampubsub/beampubsub/internal/archive/store"
	"github.com/beampubsub/beampubsub/pipelines"
)

func (a *app) archive() *cobra.Command {
	var (
		f     jobFlags
		files rolling.Config
	)
	cmd := &cobra.Command{
		Use:   "archive --subscription S --dir DIR",
		Short: "Write a subscription to files",
		Long: `Write a subscription to files in dated folders, on a disk or in Cloud Storage.
A message is acked only once its file is durable under its final name, which
ends in .avro or .jsonl. A stop finishes the open file. Several processes may
share a folder, and replay publishes the files again.`,
		Example: `  beampubsub archive --project shop --subscription orders-archive --dir /var/lib/orders
  beampubsub archive --project shop --subscription orders-archive \
      --dir gs://shop-archive/orders --file-duration 10m`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.resolve(cmd, "subscription", "dir"); err != nil {
				return err
			}
			if _, err := store.Resolve(files.Dir); err != nil {
				return fmt.Errorf("--dir: %w", err)
			}
			switch {
			case files.FileDuration > store.LongestUnfinished:
				return fmt.Errorf("--file-duration is %v, and the limit is %v", files.FileDuration, store.LongestUnfinished)
			case cmd.Flags().Changed("file-duration") && files.FileDuration > f.reading.MaxLease/2:
				return fmt.Errorf("messages wait unacked for their file, so --file-duration %v needs a --max-lease of at least %v", files.FileDuration, 2*files.FileDuration)
			}
			job := pipelines.Archive{Subscription: f.reading.Subscription, Dir: files.Dir, Read: f.sourceOptions(), Write: []archive.Option{
				archive.As(archive.Format(files.Format)), archive.FileDuration(files.FileDuration), archive.FileBytes(files.FileBytes),
				archive.CredentialsFile(f.connection.CredentialsFile),
			}}
			err := a.planJob(cmd, &f, job.Pipeline)
			a.figures.Publishes, a.figures.Archives = false, a.figures.Reads
			return err
		},
	}
	flags := cmd.Flags()
	f.declareSubscription(cmd, "the `NAME` of the subscription to read")
	flags.StringVar(&files.Dir, "dir", "", "the `DIR` to write under: a folder, or gs://BUCKET/FOLDER (required)")
	declareFormat(cmd, &files.Format, "Avro as Cloud Storage subscriptions write it, or Pub/Sub's JSON on each line",
		"avro or jsonl", string(format.Avro), string(format.JSONL))
	flags.Var(duration(&files.FileDuration, rolling.DefaultFileDuration), "file-duration", "finish a file so long after its first message")
	flags.Var(size(&files.FileBytes, rolling.DefaultFileBytes, math.MaxInt), "file-bytes", "finish a file once it is this large")
	f.declareConnection(flags)
	f.declareReading(flags)
	f.declareRunner(cmd)
	return cmd
}
