package schema

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/beampubsub/beampubsub/connector"
)

// The attributes that a topic with a schema sets on each message.
const (
	nameAttribute     = "googclient_schemaname"
	revisionAttribute = "googclient_schemarevisionid"
	encodingAttribute = "googclient_schemaencoding"
)

var (
	validName     = regexp.MustCompile(`^projects/[\w.:-]{1,255}/schemas/[\w.~+%-]{1,255}$`)
	validRevision = regexp.MustCompile(`^[\w-]{0,255}$`)
)

// ErrUnnamed is the fault of a message that names no schema.
var ErrUnnamed = errors.New("it names no schema, so its topic had none when it was published")

// ID names a revision of a schema. An empty Revision stands for the newest.
type ID struct {
	Name, Revision string
}

// Named returns the revision and the encoding that a message names, if it does.
func Named(attributes map[string]string) (ID, connector.Encoding) {
	return ID{attributes[nameAttribute], attributes[revisionAttribute]}, connector.Encoding(attributes[encodingAttribute])
}

// Check returns an error if the service cannot have set id.
func (id ID) Check() error {
	switch {
	case id.Name == "":
		return ErrUnnamed
	case !validName.MatchString(id.Name):
		return fmt.Errorf("its attribute %s is %.300q, which is not the name of a schema", nameAttribute, id.Name)
	case !validRevision.MatchString(id.Revision):
		return fmt.Errorf("its attribute %s is %.300q, which is not the ID of a revision", revisionAttribute, id.Revision)
	}
	return nil
}

// String returns id as GetSchema takes it.
func (id ID) String() string {
	if id.Revision == "" {
		return id.Name
	}
	return id.Name + "@" + id.Revision
}
