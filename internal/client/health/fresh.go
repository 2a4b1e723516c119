package health

import (
	"maps"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

// spreadWithin is how long a new topic or subscription may still be unknown to
// some of the service's servers.
const spreadWithin = 30 * time.Second

type freshKey struct {
	resource string
	endpoint connector.Connection
}

var creations = struct {
	sync.Mutex
	since map[freshKey]time.Time
}{since: map[freshKey]time.Time{}}

// MarkFresh records that a topic or subscription has just been created.
func MarkFresh(resource string, conn connector.Connection) {
	creations.Lock()
	defer creations.Unlock()
	maps.DeleteFunc(creations.since, func(_ freshKey, since time.Time) bool { return time.Since(since) >= spreadWithin })
	creations.since[freshKey{resource, endpointOf(conn)}] = time.Now()
}

// IsFresh reports whether a resource is so new that NotFound is worth a retry.
func IsFresh(resource string, conn connector.Connection) bool {
	creations.Lock()
	defer creations.Unlock()
	since, marked := creations.since[freshKey{resource, endpointOf(conn)}]
	return marked && time.Since(since) < spreadWithin
}
