package pipelines

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector/archive"
	"github.com/beampubsub/beampubsub/connector/source"
)

// Archive copies a subscription to files. A message is acked once its file is
// durable under its final name.
type Archive struct {
	// Subscription is a full name, and Dir a local folder or gs://BUCKET/FOLDER.
	Subscription, Dir string

	Read  []source.Option
	Write []archive.Option
}

// Pipeline builds the archiver, for [Run]. A wrong name or option is an error.
func (a Archive) Pipeline() (*beam.Pipeline, error) {
	return build(func(s beam.Scope) {
		archive.Write(s, a.Dir, source.Read(s, a.Subscription, a.Read...), a.Write...)
	})
}
