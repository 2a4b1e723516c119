package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/archive/store"
)

// Check reads an archive as a Replay would, and publishes nothing.
type Check struct {
	Paths           []string
	Text            format.Format
	CredentialsFile string
	// Report takes a line for each bad file, and then the counts.
	Report io.Writer
}

// findings counts files, and the messages that were read from them.
type findings struct{ files, messages int }

// Run goes through every file, and fails if any is damaged or cannot be read.
func (c Check) Run(ctx context.Context) error {
	archive := &store.Store{CredentialsFile: c.CredentialsFile}
	defer archive.Close()
	files, err := archive.List(ctx, c.Paths...)
	if err != nil {
		return err
	}
	var verified, unverified, bad findings
	for i, file := range files {
		messages, allVerified, err := c.read(ctx, archive, file)
		kind := &unverified
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("stopped after %d of %d files, of which %d were bad", i, len(files), bad.files)
		case err != nil:
			kind = &bad
			fmt.Fprintln(c.Report, err) // If the output fails, the last write below reports that.
		case allVerified:
			kind = &verified
		}
		kind.files, kind.messages = kind.files+1, kind.messages+messages
	}
	_, err = fmt.Fprintf(c.Report, "verified: files %d, messages %d\nno checksum: files %d, messages %d\ndamaged or unreadable: files %d, messages still readable %d\n",
		verified.files, verified.messages, unverified.files, unverified.messages, bad.files, bad.messages)
	if bad.files > 0 {
		return fmt.Errorf("files that are damaged or cannot be read: %d of %d", bad.files, len(files))
	}
	return err
}

// read counts the messages of a file that a replay could publish, and returns its first fault.
func (c Check) read(ctx context.Context, archive *store.Store, name string) (messages int, allVerified bool, fault error) {
	file, err := archive.Open(ctx, name)
	if err != nil {
		return 0, false, err
	}
	defer file.Close()
	reader, err := format.NewReader(file, name, c.Text)
	if err != nil {
		return 0, false, err
	}
	defer reader.Close()
	for more := true; more && ctx.Err() == nil; {
		switch _, err := reader.Read(); {
		case errors.Is(err, format.ErrEnd):
			more = false
		case err != nil:
			fault, more = cmp.Or(fault, err), reader.NextSound() > 0
		default:
			allVerified = reader.Verified() && (allVerified || messages == 0)
			messages++
		}
	}
	return messages, allVerified, fault
}
