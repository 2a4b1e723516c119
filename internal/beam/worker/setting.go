package worker

import (
	"context"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/hooks"
)

// RegisterSetting declares a pipeline option that configures a worker's process
// and not a DoFn. Call it from an init function. After set, every harness of a
// job submitted from this process calls apply with the value as it starts.
//
// A worker pool does not import its jobs' options, and so never sees it.
func RegisterSetting(name string, apply func(value string)) (set func(value string)) {
	hooks.RegisterHook(name, func([]string) hooks.Hook {
		return hooks.Hook{Init: func(ctx context.Context) (context.Context, error) {
			if value := beam.PipelineOptions.Get(name); value != "" {
				go apply(value) // Off the hook lock.
			}
			return ctx, nil
		}}
	})
	if err := hooks.EnableHook(name); err != nil {
		panic(err)
	}
	return func(value string) { beam.PipelineOptions.Set(name, value) }
}
