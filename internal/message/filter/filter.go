// Package filter picks messages by their attributes, in the language of a
// Pub/Sub subscription's filter.
package filter

// MaxBytes is the longest filter that Pub/Sub takes. It also bounds the nesting.
const MaxBytes = 256

// Lookup returns the value of a message's attribute, and whether it has one.
type Lookup func(key string) (value string, found bool)

// Filter is a parsed filter. The zero Filter matches every message.
type Filter struct {
	matches condition
}

type condition func(Lookup) bool

// IsZero reports whether the filter was empty, and so matches every message.
func (f Filter) IsZero() bool { return f.matches == nil }

// Matches reports whether a message with these attributes passes.
func (f Filter) Matches(attributes map[string]string) bool {
	return f.IsZero() || f.matches(func(key string) (string, bool) {
		value, found := attributes[key]
		return value, found
	})
}

// MatchesLookup is Matches for attributes that are not kept in a map.
func (f Filter) MatchesLookup(attribute Lookup) bool {
	return f.IsZero() || f.matches(attribute)
}
