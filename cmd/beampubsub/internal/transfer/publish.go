package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"

	"golang.org/x/text/encoding"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/message/lines"
)

const (
	// readAhead bytes are read while as many are being published.
	readAhead = 4 << 20
	// recordOverhead is about what a record takes in memory besides its message.
	recordOverhead = 256
)

// Publish publishes the lines of an input, each ordering key's in their order.
type Publish struct {
	Policy
	Publisher publisher.Config

	Input  io.Reader
	Format lines.Format
	// Encoding, if set, is that of an input with no byte order mark.
	Encoding encoding.Encoding
	// FromLine skips the records that begin before it.
	FromLine int
	// Schema, if set, is used for lines.JSON in place of the topic's.
	Schema *connector.Schema
}

// record is a message and the line that it came from.
type record struct {
	connector.Message
	line      int
	published bool
}

// upload is a Publish under way. It outlives restarts, as an input is read once.
type upload struct {
	unread    *queue[record]
	pending   []record // Taken from unread, and not yet published.
	published int
	lastSent  int // The last line that was given to a publisher.
	// fromFile says that the input has an end, and can be read again.
	fromFile bool
}

// Run publishes to the end of the input, or to its first bad record. When ctx
// ends it publishes what it has read of a stream, and leaves behind a read that
// blocks. A file that is cut short is an error, which says how to go on.
func (p Publish) Run(ctx context.Context) error {
	u := &upload{unread: newQueue[record](readAhead), fromFile: IsFile(p.Input)}
	reading := ctx
	if u.fromFile {
		reading = context.WithoutCancel(ctx) // Read on after a stop: the next record says which line to go on from.
	}
	reading, stopReading := context.WithCancel(reading)
	defer stopReading()
	overhead := recordOverhead
	if !u.fromFile {
		// A stop must publish all that was read of a stream, within the rate limit.
		// So read ahead only as many messages as that allows.
		overhead = max(overhead, readAhead/p.atOnce(p.Publisher.Rate))
	}
	var encoder toSchema
	startReading := sync.OnceFunc(func() { go p.read(reading, u.unread, overhead, &encoder) })
	if p.Format != lines.JSON {
		startReading()
	}

	err := p.run(ctx, func(a *attempt) error {
		to, err := a.openPublisher(p.Publisher)
		if err == nil && p.Format == lines.JSON {
			err = encoder.prepare(a, to, p.Publisher, p.Schema)
		}
		if err != nil {
			return err
		}
		startReading()
		return u.send(a, to)
	})
	if err != nil {
		return fmt.Errorf("%w\n%s%s", err, u.account(), u.wayOn(err))
	}
	return nil
}

// IsFile reports whether r is a regular file, and not a stream.
func IsFile(r io.Reader) bool {
	file, ok := r.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

func (p Publish) read(ctx context.Context, unread *queue[record], overhead int, encoder *toSchema) {
	reader := lines.NewReader(p.Input, p.Format)
	reader.SkipTo(p.FromLine)
	if p.Encoding != nil {
		reader.SetEncoding(p.Encoding)
	}
	if bound, _ := encoder.current(ctx); bound.Schema != nil && bound.MayBeArray() {
		reader.KeepArrays()
	}
	for ctx.Err() == nil {
		m, err := reader.Read()
		if err != nil {
			unread.end(err)
			return
		}
		if p.Format == lines.JSON {
			m.Data, err = encoder.encode(ctx, m.Data)
		}
		var size int
		if err == nil {
			size, err = limits.Check(p.Publisher.Topic, &m)
		}
		if err != nil {
			unread.end(&lines.LineError{Line: reader.Line(), Err: err})
			return
		}
		unread.put(ctx, record{Message: m, line: reader.Line()}, size+overhead)
	}
}

func (u *upload) send(a *attempt, to *publisher.Publisher) (err error) {
	taking := a.stopping
	if u.fromFile {
		taking = a.working
	}
	for {
		if len(u.pending) == 0 {
			switch u.pending, err = u.unread.take(taking); {
			case errors.Is(err, io.EOF):
				return nil
			case errors.Is(err, context.Canceled) && u.fromFile:
				return errCutShort
			case errors.Is(err, context.Canceled):
				slog.Warn("stopped before the end of the input", "publishedThroughLine", u.lastSent)
				return nil
			case err != nil:
				return errs.Permanent(err)
			}
		}
		if u.leavesTheRest(a) {
			return errCutShort
		}
		if err := u.sendPending(a, to); err != nil {
			return err
		}
	}
}

var errCutShort = errors.New("stopped before the end of the file")

// leavesTheRest reports whether a stop has come, and what was read can be read again.
func (u *upload) leavesTheRest(a *attempt) bool { return u.fromFile && a.stopping.Err() != nil }

func (u *upload) sendPending(a *attempt, to *publisher.Publisher) error {
	bundle := to.Begin(accumulator.Wants{Tags: true, Stopping: a.stopping.Done()})
	defer bundle.End()
	for i := range u.pending {
		if u.leavesTheRest(a) {
			break
		}
		u.lastSent = max(u.lastSent, u.pending[i].line)
		if bundle.Append(a.working, &u.pending[i].Message, nil, &u.pending[i]) != nil {
			break // Wait says why.
		}
	}
	err := bundle.Wait(a.working)
	for _, tag := range bundle.TakeTags() {
		tag.(*record).published = true
		u.published++
		a.progressed = true
	}
	u.pending = slices.DeleteFunc(u.pending, func(r record) bool { return r.published })
	if _, refused := errors.AsType[*accumulator.PoisonError](err); refused {
		// The first pending record is the refused one: only a message at fault
		// holds back others, and only later ones.
		return errs.Permanent(&lines.LineError{Line: u.pending[0].line, Err: err})
	}
	if err == nil && len(u.pending) > 0 {
		return a.working.Err()
	}
	return err
}

// account tells the user what became of the input.
func (u *upload) account() string {
	count := fmt.Sprintf("%d messages were published", u.published)
	if u.published == 1 {
		count = "1 message was published"
	}
	switch unsure := len(u.pending) > 0 && u.pending[0].line <= u.lastSent; {
	case unsure && u.published == 0:
		return fmt.Sprintf("%s for certain, and perhaps some up to line %d", count, u.lastSent)
	case unsure:
		return fmt.Sprintf("%s: all before line %d, and perhaps others up to line %d", count, u.pending[0].line, u.lastSent)
	case u.published > 0:
		return fmt.Sprintf("%s: all up to line %d, and none after it", count, u.lastSent)
	}
	return count
}

// wayOn tells how to publish the rest of a file after err.
func (u *upload) wayOn(err error) string {
	next := u.lastSent + 1
	if bad, ok := errors.AsType[*lines.LineError](err); ok {
		next = bad.Line
	}
	if len(u.pending) > 0 {
		next = u.pending[0].line
	}
	if !u.fromFile || u.published == 0 {
		return ""
	}
	return fmt.Sprintf("\nto go on from there, run it again with --from-line %d", next)
}
