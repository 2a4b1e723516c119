package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"syscall"
	"time"

	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/progress"
	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/eventtime"
	"github.com/beampubsub/beampubsub/internal/message/lines"
)

// The defaults of a Tail that only looks.
const (
	DefaultLookMax  = 10
	DefaultLookIdle = 2 * time.Second
)

const (
	// lookBytes is large, since a look cannot make room by acking.
	lookBytes = 1 << 30
	// lastWrite is how long a stop waits for a write, whose reader may never return.
	lastWrite = 200 * time.Millisecond
)

// Tail prints a subscription's messages.
type Tail struct {
	Policy
	Reading
	TimestampAttribute string

	Output io.Writer
	Format lines.Format
	// Max ends the run after so many messages. With Ack, zero is no limit.
	Max int
	// Ack acks each message once it is written. Without it, all are handed back.
	Ack bool
}

// Run prints until it has Max messages, the subscription is idle, the output's
// reader has gone, or ctx ends.
func (t Tail) Run(ctx context.Context) error {
	if !t.Ack {
		return t.look(ctx)
	}
	out := newOutput(t.Output)
	defer out.restore()
	if t.Max > 0 {
		t.MaxMessages = min(t.Max, cmp.Or(t.MaxMessages, subscriber.DefaultMaxMessages))
	}
	p := t.newPrinter()
	return t.run(ctx, func(a *attempt) error {
		f, err := a.openFeed(t.Reading)
		if err != nil {
			return err
		}
		written := &acker{from: f}
		defer func() { a.progressed = written.flush() }()
		// If a write blocks, the close hands its messages back.
		return t.awaitWrites(ctx, func() error {
			for p.left > 0 {
				batch, err := f.next(ctx)
				if err != nil || len(batch.Messages) == 0 {
					return err
				}
				n, lines := p.render(f, batch.Messages[:min(len(batch.Messages), out.atOnce)])
				if err := out.deliver(lines); err != nil {
					return writeFailure(err)
				}
				written.add(f.PutBack(batch, n).Lease)
			}
			return nil
		})
	})
}

// look hands messages back as soon as it has them, however slow the output is.
func (t Tail) look(ctx context.Context) error {
	t.Max, t.UntilIdle = cmp.Or(t.Max, DefaultLookMax), cmp.Or(t.UntilIdle, DefaultLookIdle)
	t.MaxBytes = cmp.Or(t.MaxBytes, lookBytes)
	// Each message that is handed back uses up a delivery attempt, so ask for no more.
	if t.MaxMessages = t.Max; t.IDAttribute != "" {
		t.MaxMessages = max(t.Max, subscriber.DefaultMaxMessages)
	}
	p, unwritten := t.newPrinter(), newQueue[[]byte](math.MaxInt)
	written := make(chan error, 1)
	go func() { written <- writeAll(t.Output, unwritten) }()

	err := t.run(ctx, func(a *attempt) error {
		f, err := a.openFeed(t.Reading)
		for err == nil && p.left > 0 {
			var batch subscriber.Batch
			if batch, err = f.next(ctx); len(batch.Messages) == 0 {
				break
			}
			_, lines := p.render(f, batch.Messages)
			unwritten.put(ctx, lines, len(lines))
			f.keeping = true
		}
		return err
	})
	unwritten.end(nil)
	return errors.Join(err, t.awaitWrites(ctx, func() error { return <-written }))
}

func writeAll(out io.Writer, unwritten *queue[[]byte]) error {
	for {
		chunks, err := unwritten.take(context.Background())
		if err != nil {
			return nil // The queue has ended.
		}
		for _, lines := range chunks {
			if _, err := out.Write(lines); err != nil {
				return writeFailure(err)
			}
		}
	}
}

// awaitWrites runs write, and leaves it behind if it holds up a stop.
func (t Tail) awaitWrites(ctx context.Context, write func() error) error {
	done := make(chan error, 1)
	go func() { done <- write() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(min(lastWrite, t.ShutdownTimeout/2)):
		return nil
	}
}

// writeFailure takes a reader that has left, as head does, for a request to stop.
func writeFailure(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		slog.Info("the output was closed; what it had not taken stays in the subscription")
		return nil
	}
	return errs.Permanent(fmt.Errorf("cannot write the output, so its messages stay in the subscription: %w", err))
}

// printer turns messages into lines, until it has made enough.
type printer struct {
	format   lines.Format
	terminal bool
	stamper  eventtime.Stamper
	left     int
}

func (t Tail) newPrinter() *printer {
	return &printer{
		format:   t.Format,
		terminal: progress.IsTerminal(t.Output),
		stamper:  eventtime.Stamper{Subscription: t.Subscription, Attribute: t.TimestampAttribute},
		left:     cmp.Or(t.Max, math.MaxInt),
	}
}

// render returns the lines for the first n messages. A duplicate has none.
func (p *printer) render(f *feed, messages []connector.Message) (n int, lines []byte) {
	for ; n < len(messages) && p.left > 0; n++ {
		if m := &messages[n]; !f.isDuplicate(m) {
			_ = p.stamper.Stamp(m) // Only a strict one fails.
			lines = p.format.Append(lines, *m, p.terminal)
			p.left--
		}
	}
	return n, lines
}
