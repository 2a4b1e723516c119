package launch

import (
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// Options are what a program's code has asked for. Package pipelines documents them.
type Options struct {
	// A variable of the environment stands in for each of these that is nil.
	ShutdownTimeout, Wait *time.Duration
	Restarts              *int
	MetricsAddr           *string

	StateDir        string
	AcceptEarlyAcks bool
	KeepFor         time.Duration
	AtStop          OpenWindows
	Tracer          *tracing.Tracer
	Flink           *Flink
	// Inexact turns exact results off on Flink.
	Inexact bool
	// FiresOnPrism makes FireWindows the default on Prism.
	FiresOnPrism bool
}

// OpenWindows has the values of pipelines.OpenWindows. Zero leaves the choice to the plan.
type OpenWindows int

// What a stop can do with open windows.
const (
	HandBackWindows OpenWindows = iota + 1
	FireWindows
	KeepWindows
)

// configured has the Options of each pipeline that was given some, for as long
// as the pipeline lives. Beam's own type has no room for them.
var configured sync.Map

// Configure sets the options of the pipeline that s belongs to.
func Configure(s beam.Scope, options Options) {
	g := graphedit.GraphOf(s)
	key := weak.Make(g)
	if _, known := configured.Swap(key, options); !known {
		runtime.AddCleanup(g, func(key weak.Pointer[graph.Graph]) { configured.Delete(key) }, key)
	}
}

// OptionsOf returns what [Configure] has set.
func OptionsOf(s beam.Scope) Options {
	stored, _ := configured.Load(weak.Make(graphedit.GraphOf(s)))
	options, _ := stored.(Options)
	return options
}
