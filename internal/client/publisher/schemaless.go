package publisher

import (
	"context"
	"sync"
	"time"
)

const (
	// schemaMemoryLife bounds how long a schema that is added to a topic goes
	// unnoticed, and spares the small quota of administrative calls.
	schemaMemoryLife = 5 * time.Minute
	maxRemembered    = 10_000
)

// schemaMemory is what the service has said of whether topics have schemas.
type schemaMemory struct {
	mu      sync.Mutex
	answers map[string]schemaAnswer
}

type schemaAnswer struct {
	schemaless bool
	askedAt    time.Time
}

// schemaless reports whether topic is known to have no schema. That is never
// known to an account that may not look topics up.
func (p *Publisher) schemaless(ctx context.Context, topic string) bool {
	m := &p.schemas
	m.mu.Lock()
	defer m.mu.Unlock() // Other bundles wait for the answer, and do not ask too.
	answer, asked := m.answers[topic]
	if asked && time.Since(answer.askedAt) < schemaMemoryLife {
		return answer.schemaless
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	if found, err := p.lookUp(ctx, topic); err == nil {
		answer.schemaless = found.GetSchemaSettings().GetSchema() == ""
	}
	answer.askedAt = time.Now()
	if m.answers == nil || len(m.answers) >= maxRemembered {
		m.answers = map[string]schemaAnswer{}
	}
	m.answers[topic] = answer
	return answer.schemaless
}
