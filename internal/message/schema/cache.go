package schema

import (
	"slices"
	"sync"
)

// CacheSize is the most revisions that a Cache holds. A schema has up to 20.
const CacheSize = 100

// Cache holds the revisions that were used last. The zero value is empty, and
// it is safe for concurrent use.
type Cache struct {
	mu      sync.Mutex
	entries []cached // The one that was used last comes first.
}

type cached struct {
	id     ID
	schema *Schema
}

// Get returns a revision, or nil.
func (c *Cache) Get(id ID) *Schema {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, entry := range c.entries {
		if entry.id == id {
			copy(c.entries[1:], c.entries[:i])
			c.entries[0] = entry
			return entry.schema
		}
	}
	return nil
}

// Put adds a revision. A full cache drops the one that has gone unused longest.
func (c *Cache) Put(id ID, s *Schema) {
	c.mu.Lock()
	defer c.mu.Unlock()
	others := slices.DeleteFunc(c.entries, func(entry cached) bool { return entry.id == id })
	c.entries = slices.Insert(others[:min(len(others), CacheSize-1)], 0, cached{id, s})
}
