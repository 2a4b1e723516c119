package schema

import (
	"fmt"

	"github.com/beampubsub/beampubsub/connector"
)

// Bound is a schema together with the encoding that it is used in.
type Bound struct {
	*Schema
	Encoding connector.Encoding
}

// ParseGiven parses a schema that a user gave in place of a fetch.
func ParseGiven(given connector.Schema) (Bound, error) {
	if err := CheckEncoding(given.Encoding); err != nil {
		return Bound{}, err
	}
	if !validRevision.MatchString(given.Revision) {
		return Bound{}, fmt.Errorf("the revision %.100q is not an ID such as 3f9a1c2e", given.Revision)
	}
	s, err := Parse(given.Definition)
	return Bound{s, given.Encoding}, err
}
