package schema

import "sync"

// CacheSize is the most revisions that a Cache holds. A schema has up to 20.
const CacheSize = 100

// Cache holds the revisions that were used last. The zero value is empty, and
// it is safe for concurrent use.
type Cache struct {
	mu      sync.Mutex
	entries map[ID]*cached
	uses    uint64
}

type cached struct {
	schema  *Schema
	lastUse uint64
}

// Get returns a revision, or nil.
func (c *Cache) Get(id ID) *Schema {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.entries[id]
	if entry == nil {
		return nil
	}
	c.uses++
	entry.lastUse = c.uses
	return entry.schema
}

// Put adds a revision. A full cache drops the one that has gone unused longest.
func (c *Cache) Put(id ID, s *Schema) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[ID]*cached{}
	}
	c.uses++
	c.entries[id] = &cached{s, c.uses}
	if len(c.entries) <= CacheSize {
		return
	}
	oldest := id
	for other, entry := range c.entries {
		if entry.lastUse < c.entries[oldest].lastUse {
			oldest = other
		}
	}
	delete(c.entries, oldest)
}
