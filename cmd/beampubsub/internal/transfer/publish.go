package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"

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
	lastLine  int // Of the records taken.
}

// Run publishes to the end of the input, or to its first bad record. When ctx
// ends it publishes what it has read, and leaves behind a read that blocks.
func (p Publish) Run(ctx context.Context) error {
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	u := &upload{unread: newQueue[record](readAhead)}
	go p.read(reading, u.unread)

	err := p.run(ctx, func(a *attempt) error {
		to, err := a.openPublisher(p.Publisher)
		if err != nil {
			return err
		}
		return u.send(a, to)
	})
	if err != nil {
		return fmt.Errorf("%w\n%s", err, u.account())
	}
	return nil
}

func (p Publish) read(ctx context.Context, unread *queue[record]) {
	for reader := lines.NewReader(p.Input, p.Format); ctx.Err() == nil; {
		m, err := reader.Read()
		if err != nil {
			unread.end(err)
			return
		}
		size, err := limits.Check(p.Publisher.Topic, &m)
		if err != nil {
			unread.end(&lines.LineError{Line: reader.Line(), Err: err})
			return
		}
		unread.put(ctx, record{Message: m, line: reader.Line()}, size+recordOverhead)
	}
}

func (u *upload) send(a *attempt, to *publisher.Publisher) (err error) {
	for {
		if len(u.pending) == 0 {
			switch u.pending, err = u.unread.take(a.stopping); {
			case errors.Is(err, io.EOF):
				return nil
			case errors.Is(err, context.Canceled):
				slog.Warn("stopped before the end of the input", "publishedThroughLine", u.lastLine)
				return nil
			case err != nil:
				return errs.Permanent(err)
			}
			u.lastLine = u.pending[len(u.pending)-1].line
		}
		if err := u.sendPending(a, to); err != nil {
			return err
		}
	}
}

func (u *upload) sendPending(a *attempt, to *publisher.Publisher) error {
	bundle := to.Begin(accumulator.Wants{Published: true})
	defer bundle.End()
	for i := range u.pending {
		if bundle.Append(a.working, &u.pending[i].Message, nil, &u.pending[i]) != nil {
			break // Wait says why.
		}
	}
	err := bundle.Wait(a.working)
	for _, outcome := range bundle.Take() {
		outcome.Tag.(*record).published = true
		u.published++
		a.progressed = true
	}
	u.pending = slices.DeleteFunc(u.pending, func(r record) bool { return r.published })
	if _, refused := errors.AsType[*accumulator.PoisonError](err); refused {
		// Only a message at fault holds back others, and only later ones.
		return errs.Permanent(&lines.LineError{Line: u.pending[0].line, Err: err})
	}
	if err == nil && len(u.pending) > 0 {
		return a.working.Err()
	}
	return err
}

// account tells the user where to take up the input again.
func (u *upload) account() string {
	count := fmt.Sprintf("%d messages were published", u.published)
	if u.published == 1 {
		count = "1 message was published"
	}
	switch {
	case len(u.pending) > 0:
		return fmt.Sprintf("%s: all before line %d, and perhaps others up to line %d", count, u.pending[0].line, u.lastLine)
	case u.published > 0:
		return fmt.Sprintf("%s: all up to line %d, and none after it", count, u.lastLine)
	}
	return count
}
