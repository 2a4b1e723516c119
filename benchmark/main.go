// Benchmark measures the beampubsub command against a relay on Google's client
// and a loop on bare RPCs. Run it from a checkout, on Linux:
//
//	go run ./benchmark
//
// docs/performance.md has the method and the figures, which -write replaces.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if encoded, isChild := os.LookupEnv(roleVariable); isChild {
		err = play(ctx, encoded)
	} else {
		err = benchmark(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "benchmark:", err)
		os.Exit(1)
	}
}

// plan is what the flags ask for.
type plan struct {
	scenarios []scenario
	repeats   int
	built     programs
	write     bool
}

func benchmark(ctx context.Context, args []string, out, progress io.Writer) error {
	p, err := parsePlan(args, progress)
	if err != nil {
		return err
	}
	return p.carryOut(ctx, out, progress)
}

func (p plan) carryOut(ctx context.Context, out, progress io.Writer) error {
	dir, err := os.MkdirTemp("", "beampubsub-benchmark")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := errors.Join(build(ctx, dir, "cmd/beampubsub", &p.built.beampubsub), build(ctx, dir, "benchmark/rival", &p.built.rival)); err != nil {
		return err
	}
	describeHost, err := watchHost()
	if err != nil {
		return err
	}
	r := results{scenarios: p.scenarios, samples: map[pairing][]sample{}}
	if err := p.measure(ctx, &r, progress); err != nil {
		return err
	}
	r.host = describeHost()
	if _, err := io.WriteString(out, r.tables()+r.ratios()); err != nil || !p.write {
		return err
	}
	root, err := goCommand(ctx, "list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return err
	}
	return r.writeDocs(root)
}

// measure interleaves the repeats, so that a slow spell of the machine does not
// fall on one contender.
func (p plan) measure(ctx context.Context, r *results, progress io.Writer) error {
	for repeat := range p.repeats {
		for _, s := range p.scenarios {
			if s.once && repeat > 0 {
				continue
			}
			for i := range s.contenders {
				c := s.contenders[(i+repeat)%len(s.contenders)]
				got, err := run(ctx, s, c, p.built)
				if err != nil {
					return fmt.Errorf("scenario %s, contender %s: %w", s.Name, c, err)
				}
				r.add(s.Name, c, got)
				fmt.Fprintf(progress, "%d/%d %-11s %-11s %v\n", repeat+1, p.repeats, s.Name, c, got)
			}
		}
	}
	return nil
}

func parsePlan(args []string, usage io.Writer) (p plan, err error) {
	flags := flag.NewFlagSet("benchmark", flag.ContinueOnError)
	flags.SetOutput(usage)
	picked := flags.String("scenarios", "", "run only these of "+strings.Join(scenarioNames(), ","))
	only := flags.String("contenders", "", "run only these of "+strings.Join(contenderNames(), ","))
	scale := flags.Float64("scale", 1, "multiply every backlog and duration by this")
	flags.IntVar(&p.repeats, "repeats", 3, "runs of each contender in each scenario")
	flags.StringVar(&p.built.beampubsub, "binary", "", "measure this beampubsub binary, not one built from the checkout")
	flags.BoolVar(&p.write, "write", false, "put the figures in docs/ and the README")
	if err := flags.Parse(args); err != nil {
		return p, err
	}
	switch {
	case flags.NArg() > 0:
		return p, fmt.Errorf("unexpected argument %q: pick scenarios with -scenarios", flags.Arg(0))
	case p.repeats < 1:
		return p, errors.New("-repeats must be at least 1")
	case !(*scale > 0 && *scale <= 100):
		return p, errors.New("-scale must be above 0 and at most 100")
	case p.write && (*picked != "" && *picked != callScenarios || *only != ""):
		return p, errors.New("-write replaces whole tables, so it cannot go with -contenders, or with -scenarios other than " + callScenarios)
	case p.write && (*scale != 1 || p.repeats < 3 || p.built.beampubsub != ""):
		return p, errors.New("-write publishes full runs of the checkout, so it cannot go with -scale, -binary or fewer than 3 repeats")
	}
	p.scenarios, err = pickScenarios(*picked, *only, *scale)
	return p, err
}
