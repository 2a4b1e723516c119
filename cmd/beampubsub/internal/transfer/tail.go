package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/progress"
	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/eventtime"
	"github.com/beampubsub/beampubsub/internal/message/lines"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// The defaults of a Tail that only looks.
const (
	DefaultLookMax  = 10
	DefaultLookIdle = 2 * time.Second
)

const (
	// lookBytes is the flow control of a Tail that only looks. It is large, since
	// such a Tail cannot make room by acking.
	lookBytes = 1 << 30
	// lastWrite is how long a stop waits for a reader, which may never return, to
	// take a whole line.
	lastWrite = 200 * time.Millisecond
)

// Tail prints a subscription's messages.
type Tail struct {
	Policy
	Reading
	TimestampAttribute string

	Output io.Writer
	Format lines.Format
	// MayDrop lets Ack ack a message of which Format drops a part. Without it, such
	// a message ends the run.
	MayDrop bool
	// Max ends the run after so many messages. With Ack, zero is no limit.
	Max int
	// Ack acks each message once it is written. Without it, all are handed back.
	Ack bool
	// Schema, if set, is used for lines.JSON in place of those that the messages name.
	Schema *connector.Schema
}

// Run prints until it has Max messages, the subscription is idle, the output's
// reader has gone, or ctx ends.
func (t Tail) Run(ctx context.Context) error {
	p, run := t.newPrinter(), t.look
	if t.Ack {
		run = t.take
	}
	err := run(tracing.With(ctx, tracing.From(ctx).Watching()), p)
	return errors.Join(err, p.decoder.summary())
}

// open begins an attempt's read.
func (t Tail) open(a *attempt, p *printer) (*intake, error) {
	if t.Format == lines.JSON {
		if err := p.decoder.prepare(a, t.Config, t.Schema); err != nil {
			return nil, err
		}
	}
	return a.openIntake(t.Reading)
}

// take acks each message once it is written.
func (t Tail) take(ctx context.Context, p *printer) error {
	out, err := newOutput(t.Output, t.Format.IsStump)
	if err != nil {
		return err
	}
	defer out.restore()
	if t.Max > 0 {
		t.MaxMessages = min(t.Max, cmp.Or(t.MaxMessages, subscriber.DefaultMaxMessages))
	}
	return t.run(ctx, func(a *attempt) error {
		in, err := t.open(a, p)
		if err != nil {
			return err
		}
		var written releaser
		var acked atomic.Bool
		in.ledger.OnProgress = func() { acked.Store(true) }
		defer func() {
			written.flush()
			a.progressed = acked.Load()
		}()
		// If a write blocks, the close hands its messages back.
		return t.awaitWrites(a, out, func() error {
			for p.left > 0 {
				batch, err := in.next(ctx)
				if err != nil || len(batch.Messages) == 0 {
					return err
				}
				printed, lines, err := p.render(ctx, in, batch.Messages[:min(len(batch.Messages), out.atOnce)])
				if len(printed) == 0 {
					return err
				}
				hold := in.issue(in.PutBack(batch, len(printed)), acks.Print, func(i int) bool { return !printed[i] })
				if err := out.deliver(lines); err != nil {
					return writeFailure(err)
				}
				written.add(hold)
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// look prints without acking. It queues the lines, so that it can hand the
// messages back at once however slow the output is.
func (t Tail) look(ctx context.Context, p *printer) error {
	t.Max, t.UntilIdle = cmp.Or(t.Max, DefaultLookMax), cmp.Or(t.UntilIdle, DefaultLookIdle)
	p.left, p.looks = t.Max, true
	t.MaxBytes = cmp.Or(t.MaxBytes, lookBytes)
	// Each message that is handed back uses up a delivery attempt, so ask for no
	// more than will be printed.
	if t.MaxMessages = t.Max; t.IDAttribute != "" {
		t.MaxMessages = max(t.Max, subscriber.DefaultMaxMessages)
	}
	unwritten := newQueue[[]byte](math.MaxInt)
	written := make(chan error, 1)
	go func() { written <- writeAll(t.Output, unwritten) }()

	err := t.run(ctx, func(a *attempt) error {
		in, err := t.open(a, p)
		for err == nil && p.left > 0 {
			var batch subscriber.Batch
			if batch, err = in.next(ctx); len(batch.Messages) == 0 {
				break
			}
			var lines []byte
			_, lines, err = p.render(ctx, in, batch.Messages)
			unwritten.put(ctx, lines, len(lines))
			in.keeping = true
		}
		return err
	})
	unwritten.end(nil)
	select {
	case failure := <-written:
		return errors.Join(err, failure)
	case <-ctx.Done():
		_, failure := t.awaitBriefly(written)
		return errors.Join(err, failure)
	}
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

// awaitWrites runs write. A stop waits, within the budget, for write to finish
// a line. It waits only briefly for the output's reader to take the line: that
// message is handed back instead.
func (t Tail) awaitWrites(a *attempt, out *output, write func() error) error {
	done := make(chan error, 1)
	go func() { done <- write() }()
	select {
	case err := <-done:
		return err
	case <-a.stopping.Done():
	}
	for {
		switch ended, err := t.awaitBriefly(done); {
		case ended || !out.midLine.Load():
			return err
		case a.working.Err() != nil:
			return fmt.Errorf("the output did not take the rest of a line within the shutdown timeout of %v, so it ends in half a message, which stays in the subscription", t.ShutdownTimeout)
		}
	}
}

func (t Tail) awaitBriefly(done <-chan error) (ended bool, err error) {
	select {
	case err := <-done:
		return true, err
	case <-time.After(min(lastWrite, t.ShutdownTimeout/20)):
		return false, nil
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
	decoder  fromSchema
	left     int
	// looks says that nothing is acked, and so nothing is lost. A message that
	// cannot be decoded then uses up one of those left.
	looks   bool
	mayDrop bool
	// warned has the losses that were logged.
	warned map[string]bool
}

func (t Tail) newPrinter() *printer {
	return &printer{
		format:   t.Format,
		terminal: progress.IsTerminal(t.Output),
		stamper:  eventtime.Stamper{Subscription: t.Subscription, Attribute: t.TimestampAttribute},
		left:     cmp.Or(t.Max, math.MaxInt),
		mayDrop:  t.MayDrop,
		warned:   map[string]bool{},
	}
}

// render returns the lines for the first messages, and for each of those whether
// it is dealt with: one that cannot be decoded is not. A duplicate has no line.
// It stops early at a message whose schema cannot be fetched, or that must not be acked.
func (p *printer) render(ctx context.Context, in *intake, messages []connector.Message) (printed []bool, text []byte, err error) {
	for len(printed) < len(messages) && p.left > 0 {
		m, ok := &messages[len(printed)], true
		if err = p.refuseLoss(m); err != nil {
			break
		}
		if p.format == lines.JSON {
			if ok, err = p.decoder.decode(ctx, m, p.looks); err != nil {
				break
			}
		}
		printed = append(printed, ok)
		if !ok && p.looks {
			p.left--
		}
		if ok && !in.isDuplicate(m) {
			_, _ = p.stamper.Stamp(m) // Only a strict Stamper fails.
			text = p.format.Append(text, *m, p.terminal)
			p.left--
			p.warnOfLoss(m)
		}
	}
	if ctx.Err() != nil {
		err = nil // A stop hands the message back in any case, and may have ended the fetch.
	}
	return printed, text, err
}

// refuseLoss returns an error if m's line would lack a part of it, and m would
// be acked although the user has not allowed that.
func (p *printer) refuseLoss(m *connector.Message) error {
	if p.looks || p.mayDrop {
		return nil
	}
	if loss := p.format.Loss(*m, p.terminal); loss != "" {
		return errs.Permanent(fmt.Errorf("message %s %s, so a plain line cannot hold it whole, and it stays in the subscription: "+
			"--format jsonl keeps everything, and --format lines drops what a line cannot hold", m.ID, loss))
	}
	return nil
}

// warnOfLoss logs, once for each kind, data that a line cannot hold. It ignores
// attributes and the ordering key: whoever names a format for the data alone
// expects to lose those.
func (p *printer) warnOfLoss(m *connector.Message) {
	if p.looks || !p.mayDrop {
		return
	}
	if loss := p.format.Loss(connector.Message{Data: m.Data}, p.terminal); loss != "" && !p.warned[loss] {
		p.warned[loss] = true
		slog.Warn("a message "+loss+", so it cannot be read back from its line: --format jsonl keeps all. Further ones are not logged", "messageId", m.ID)
	}
}
