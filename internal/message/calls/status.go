package calls

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/status/stacks"
)

// checkEvery is how often a pool looks for a call to log.
const checkEvery = 2 * time.Second

var runFunction = reflect.TypeFor[Config]().PkgPath() + ".(*Pool["

// A cohort is the tries that began within one second. They share a [stacks.Mark],
// since a mark for each try would cost an allocation.
type cohort struct {
	began  time.Time
	mark   stacks.Mark
	labels context.Context
}

// cohortAt needs the lock.
func (p *Pool[Tag]) cohortAt(now time.Time) *cohort {
	if p.cohort == nil || now.Sub(p.cohort.began) >= time.Second {
		mark := stacks.NewMark()
		p.cohort = &cohort{now, mark, mark.In(context.Background())}
	}
	return p.cohort
}

// slowCalls describes the tries that are running.
type slowCalls struct {
	// began and cohort are those of the oldest try. long counts the tries that have
	// lasted for status.LongCall.
	began  time.Time
	cohort *cohort
	long   int
	// none says that the calls are slower than any before them, and that none has succeeded lately.
	none bool
}

func (p *Pool[Tag]) slowCalls(now time.Time) (s slowCalls) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t := range p.tries {
		if s.cohort == nil || t.began.Before(s.began) {
			s.began, s.cohort = t.began, t.cohort
		}
		if now.Sub(t.began) >= status.LongCall {
			s.long++
		}
	}
	s.none = now.Sub(p.succeeded) >= status.LongCall && now.Sub(s.began) > 2*p.longest
	return s
}

// stack is that of a call of the oldest cohort, without the pool's own frames.
func (s slowCalls) stack() string {
	stack := stacks.Take().Find(s.cohort.mark, runFunction)
	return stack[:max(stack.Index(runFunction), 0)].String()
}

// watchCalls shows the calls that take long in the status and the log, until the pool closes.
func (p *Pool[Tag]) watchCalls() {
	var mu sync.Mutex
	var stack string // Taken at each check while a call is long, so that a request for the status takes no stacks.
	defer status.Watch(func(r *status.Report) {
		s := p.slowCalls(r.Time)
		if s.cohort != nil {
			r.AddCall(p.config.Step, s.began)
		}
		if s.long > 0 {
			mu.Lock()
			defer mu.Unlock()
			r.Add(s.problem(p.config, stack, r.Time))
		}
	})()
	var alarm status.Alarm
	for tick := time.Tick(checkEvery); ; {
		select {
		case <-p.ctx.Done():
			return
		case <-tick:
		}
		now, latest := time.Now(), ""
		if s := p.slowCalls(now); s.cohort != nil && now.Sub(s.began) >= status.LongCall-checkEvery {
			latest = s.stack()
			alarm.Check(p.config.Step.Step, s.began, now, latest)
		}
		mu.Lock()
		stack = latest
		mu.Unlock()
	}
}

func (s slowCalls) problem(c Config, stack string, now time.Time) status.Problem {
	p := status.Problem{Kind: status.SlowCall, Since: s.began, StepID: c.Step, Stack: stack}
	age := status.Span(now.Sub(s.began))
	if p.What = fmt.Sprintf("A call of %s has lasted %s. Others have succeeded.", c.Name, age); s.none {
		p.Kind, p.What = status.Outage, fmt.Sprintf("Calls of %s do not return, so it hangs, or something that it needs does not answer. The oldest of %d has lasted %s.", c.Name, s.long, age)
	}
	p.What += fmt.Sprintf(" The timeout of a call is %v.", c.Timeout)
	return p
}
