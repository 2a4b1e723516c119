package clock

import (
	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// A reader's memory of IDs ends with its run. The record remembers an ID for as long
// as it has the message that first bore it.

// idsOf returns the key of m's IDAttribute, or none. The next call overwrites it.
func (c *Clock) idsOf(f *Feed, m *connector.Message) []progress.Key {
	if c.IDAttribute == "" || m.Attributes[c.IDAttribute] == "" {
		return nil
	}
	c.id[0] = progress.KeyOf(f.idHash, m.Attributes[c.IDAttribute], m.PublishTime)
	return c.id[:]
}

func (c *Clock) firstCopy(ids []progress.Key) progress.State {
	if len(ids) == 0 {
		return progress.Unknown
	}
	return c.Record.FirstCopy(ids[0], c.DuplicateHorizon)
}

// AwaitsFirstCopy reports whether m is new, and has the ID of a message that has yet
// to come back. Should that message never come, m must count in its place.
func (c *Clock) AwaitsFirstCopy(f *Feed, m *connector.Message) bool {
	state := c.firstCopy(c.idsOf(f, m))
	return state != progress.Unknown && !state.Counted() && !c.Knows(f, m)
}
