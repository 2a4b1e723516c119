package calls

import "time"

// Group is the calls whose outcomes one goroutine collects.
type Group[Tag any] struct {
	pool    *Pool[Tag]
	changed chan struct{}

	// Guarded by the pool's lock.
	load     Load
	finished []*Call[Tag]
	halted   bool
}

// Load is the work of a group that has no outcome yet.
type Load struct {
	Unfinished, Bytes int
	// Untried and Running are among the unfinished.
	Untried, Running int
}

// NewGroup returns an empty group.
func (p *Pool[Tag]) NewGroup() *Group[Tag] {
	return &Group[Tag]{pool: p, changed: make(chan struct{}, 1)}
}

// Add puts a call in line. It never blocks: the caller bounds the [Load].
func (g *Group[Tag]) Add(c *Call[Tag]) {
	p := g.pool
	c.group, c.added = g, time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	g.load.Unfinished++
	g.load.Untried++
	g.load.Bytes += c.Bytes
	if p.ctx.Err() != nil {
		return
	}
	p.unfinished++
	p.metrics.Unfinished.Inc()
	p.enqueue(c)
	p.startCalls(c.added)
}

// Take returns the calls that have got an outcome since the last Take, each ordering
// key's in order, and what is left. An error says that the function cannot be used.
func (g *Group[Tag]) Take() (finished []*Call[Tag], left Load, err error) {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	finished, g.finished = g.finished, nil
	return finished, g.load, g.pool.failure
}

// Changed receives a value when Take may have a new answer.
func (g *Group[Tag]) Changed() <-chan struct{} { return g.changed }

// Halt starts no more of the group's calls, or their retries. Those that are
// running may still get an outcome; the others never do.
func (g *Group[Tag]) Halt() {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	g.halted = true
	g.signal() // A call may have started since the last Take.
}

func (g *Group[Tag]) finish(c *Call[Tag]) {
	g.finished = append(g.finished, c)
	g.load.Unfinished--
	g.load.Bytes -= c.Bytes
}

func (g *Group[Tag]) signal() {
	select {
	case g.changed <- struct{}{}:
	default:
	}
}
