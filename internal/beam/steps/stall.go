package steps

import (
	"fmt"
	"path"
	"time"

	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/status/stacks"
)

// A stall is a call in which a bundle has stayed. A nil stack means no stall.
type stall struct {
	call
	since time.Time
	// emits says that the call keeps putting elements out. Otherwise none has moved since.
	emits bool
	// mayBeSeveral says that a FinishBundle is making the call. No counts come then, so it may have made many.
	mayBeSeveral bool
}

// onRunner reports whether the call waits for the runner: to take its output, or to give it input or state.
func (s stall) onRunner() bool { return s.stack.Index(harnessPackage) >= 0 }

// staleAfter is the age at which a report no longer shows that elements stand still.
const staleAfter = 3 * askEvery

// findStall looks at the bundle's stack beside its latest report.
func (b *bundle) findStall(stack stacks.Stack, finishing bool, now time.Time) {
	if n := b.timerCalls.Load(); n != b.timerCallsSeen {
		b.timerCallsSeen, b.timerFired, b.moved = n, now, now
	}
	calls := b.callsOn(stack)
	if len(calls) == 0 { // The bundle waits for input.
		b.stall, b.innermost = stall{}, ""
		return
	}
	// The counts miss a move from one step's FinishBundle to the next's, for one.
	if innermost := calls[0].transform + calls[0].frame().Function; innermost != b.innermost {
		b.stall, b.innermost, b.moved = stall{}, innermost, now
	}
	if !finishing && now.Sub(b.reported) > staleAfter {
		return
	}
	b.stall = stall{call: calls[0], since: b.moved, mayBeSeveral: finishing && stack.Index(execPackage+"(*ParDo).processSingleWindow") >= 0}
	if finishing || now.Sub(b.moved) >= status.LongCall {
		return
	}
	for _, c := range calls {
		began, counted := b.changed[b.stage().input[c.transform]] // Beam does not count the input of every part of a Combine.
		if began.Before(b.timerFired) {
			began = b.timerFired
		}
		// A bounded input, such as a file, is often one long call. A message is not.
		if counted && c.step >= 0 && b.worker.job.Steps[c.step].AfterRead && !b.worker.job.Steps[c.step].Ours && b.moved.Sub(began) >= status.LongCall {
			b.stall = stall{call: c, since: began, emits: true}
			return
		}
	}
}

func (s stall) stepID(j *job) status.StepID { return j.stepID(s.step, path.Base(s.frame().Function)) }

func (s stall) problem(j *job, now time.Time) status.Problem {
	p := status.Problem{Kind: status.Hang, Since: s.since, StepID: s.stepID(j), Stack: s.stack.String()}
	age, at := status.Span(now.Sub(s.since)), s.frame()
	inUsersCode := s.step < 0 || !j.Steps[s.step].Ours
	where := ""
	if !inUsersCode {
		at, inUsersCode = s.usersFrame()
		where = " in " + path.Base(at.Function)
	}
	line := fmt.Sprintf("%s:%d", path.Base(at.File), at.Line)
	switch {
	case s.onRunner():
		p.Kind, p.What = status.Waiting, fmt.Sprintf("Step %s has waited %s for the runner, as it does when a later step or a checkpoint is stuck.", p.Step, age)
	case !inUsersCode:
		p.Kind, p.What = status.Waiting, fmt.Sprintf("Step %s has been in one call for %s. It waits for its calls or writes, and holds up the steps before it.", p.Step, age)
	case s.emits:
		p.Kind, p.What = status.SlowCall, fmt.Sprintf("Step %s has been in one call for %s, at %s, and keeps putting elements out. Its messages are not acked until it returns.", p.Step, age, line)
	case s.mayBeSeveral:
		p.What = fmt.Sprintf("Step %s hangs or is slow%s, at %s: for %s it has kept an earlier step from finishing its bundle.", p.Step, where, line, age)
	default:
		p.What = fmt.Sprintf("Step %s hangs%s: it has been in one call for %s, at %s, and has put nothing out.", p.Step, where, age, line)
	}
	return p
}
