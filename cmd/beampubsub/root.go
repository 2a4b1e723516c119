package main

import (
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "beampubsub",
		Short: "Move Pub/Sub messages with Apache Beam: lose nothing, stop on time",
		Long: `Move Pub/Sub messages with Apache Beam: lose nothing, stop on time.

Data goes to standard output, and all else to standard error. SIGINT or SIGTERM
stops a command gracefully, and a second signal ends it at once. The exit status
is 0 after a clean stop, 1 after a failure or an abandoned close, and 2 for
wrong usage.

Any flag can come from the environment: --log-format from BEAMPUBSUB_LOG_FORMAT,
and so on.`,
		Example: `  beampubsub demo
  beampubsub relay --project shop --subscription orders-in --topic shipping`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := fillFromEnvironment(cmd.Flags()); err != nil || a.metricsAddr == "" {
				return err
			}
			return checkListenAddress("--metrics-addr", a.metricsAddr)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.logFormat != jsonLog {
				cmd.SetOut(a.console)
				_ = cmd.Usage() // A write to the console cannot fail.
			}
			return errors.New("a command is needed")
		},
	}
	flags := root.PersistentFlags()
	flags.Var(duration(&a.shutdownTimeout, worker.DefaultBudget), "shutdown-timeout", "the budget for a whole stop, all closes together")
	flags.StringVar(&a.metricsAddr, "metrics-addr", "", "serve the status page, /metrics and the health checks on `HOST:PORT`")
	flags.BoolVar(&a.verbose, "verbose", false, "log in detail, and show Beam's trace with an error")
	flags.Var(a.logFormat.flag(), "log-format", "the form of everything on standard error")
	completeWith(root, "log-format", string(textLog), string(jsonLog))

	cobra.EnableCommandSorting = false
	root.AddCommand(a.demo(), a.relay(), a.count(), a.publish(), a.tail(), a.redrive(), a.seek(), a.archive(), a.replay(), a.flink(), a.worker(), a.emulator())
	for _, cmd := range root.Commands() {
		a.declareWait(cmd)
		cmd.Flags().SortFlags = false
		a.declareTrace(cmd)
		if cmd.Args == nil {
			cmd.Args, cmd.ValidArgsFunction = noArgs, cobra.NoFileCompletions
		}
	}
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, args []string) error {
		_, _, err := root.Find(args)
		return err
	}
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Example = "  source <(beampubsub completion bash)"
	completion.RunE = func(*cobra.Command, []string) error { return errors.New("name a shell: bash, zsh, fish or powershell") }
	return root
}

func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes only flags, and %q is not one", cmd.Name(), args[0])
	}
	return nil
}

func checkListenAddress(flag, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("%s is %q: write HOST:PORT, such as 127.0.0.1:0 for any free port", flag, address)
	}
	return nil
}

// version is the tag or commit that the go command stamped into the binary.
func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "unknown"
	}
	for _, module := range info.Deps {
		if module.Path == "github.com/apache/beam/sdks/v2" {
			return fmt.Sprintf("%s (Beam %s, %s)", info.Main.Version, module.Version, info.GoVersion)
		}
	}
	return info.Main.Version
}
