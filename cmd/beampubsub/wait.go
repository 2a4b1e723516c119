package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/wait"
)

// declareWait gives --wait to a command that has the connection flags, and puts
// the wait before the task that the command leaves.
func (a *app) declareWait(cmd *cobra.Command) {
	if cmd.Flags().Lookup("credentials-file") == nil {
		return
	}
	var limit time.Duration
	cmd.Flags().Var(durationFrom(&limit, 0, 0), "wait", "at the start, wait so long for the endpoint, the subscription and the topics to be there")
	cmd.PostRun = func(*cobra.Command, []string) {
		task, resources := a.task, resourcesOf(cmd)
		a.task = func(ctx context.Context) error {
			if err := wait.For(ctx, limit, resources); err != nil {
				return err
			}
			return task(ctx)
		}
	}
}

// resourcesOf reads flags that have been resolved, and so hold full names.
func resourcesOf(cmd *cobra.Command) (resources []wait.Resource) {
	value := func(name string) string {
		if flag := cmd.Flag(name); flag != nil {
			return flag.Value.String()
		}
		return ""
	}
	connection := connector.Connection{Emulator: value("emulator"), Endpoint: value("endpoint"), CredentialsFile: value("credentials-file")}
	for _, flag := range []string{"subscription", "topic", "dead-letter-topic"} {
		if name := value(flag); name != "" {
			resources = append(resources, wait.Resource{Connection: connection, Name: name})
		}
	}
	return resources
}
