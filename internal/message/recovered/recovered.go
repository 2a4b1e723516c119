// Package recovered turns a panic in a user's function into the error of the one
// message that it was called for.
package recovered

import (
	"fmt"
	"runtime/debug"
	"time"

	"golang.org/x/time/rate"

	"github.com/beampubsub/beampubsub/internal/logs"
)

// logStack limits the logging of stacks, since a function that panics once may
// do so for every message.
var logStack = rate.Sometimes{First: 10, Interval: time.Second}

// Into must be deferred. After a panic it sets *err, and logs the stack.
func Into(err *error, messageID string) {
	p := recover()
	if p == nil {
		return
	}
	*err = fmt.Errorf("panic: %v", p)
	Log(*err, messageID)
}

// Log logs the stack of a panic. Call it from a deferred function that has
// recovered the panic by itself.
func Log(panicked error, messageID string) {
	logStack.Do(func() {
		logs.Error("a function panicked", "message_id", messageID, "panic", fmt.Sprintf("%.1000v", panicked), "stack", string(debug.Stack()))
	})
}
