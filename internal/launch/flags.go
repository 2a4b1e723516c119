package launch

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/options/jobopts"

	"github.com/beampubsub/beampubsub/internal/logs"
)

const jobNameVariable = "BEAMPUBSUB_JOB_NAME"

// chooseFlink returns where and how to run on Flink, or nil for Prism. inCode is
// what pipelines.OnFlink was given, and Beam's flags fill what that leaves empty.
func chooseFlink(runnerName string, inCode *Flink) (*Flink, error) {
	if runnerName == "direct" {
		logs.Warn("the direct runner cannot tell when a message is safe to ack, so it is not used")
		runnerName = ""
	}
	switch {
	case *jobopts.Async:
		return nil, errors.New("this process must stay with the job, to restart and stop it: leave out --async")
	case runnerName == "flink" || runnerName == "" && inCode != nil:
		return flinkFromFlags(*cmp.Or(inCode, new(Flink)))
	case runnerName == "prism" || runnerName == "":
		return nil, checkPrismFlags()
	default:
		return nil, fmt.Errorf("--runner is %q: want prism, flink or dataflow", runnerName)
	}
}

// checkPrismFlags looks only at flags that were given. Their values alone will not
// do, since Beam's prism.Execute sets them when it runs a pipeline.
func checkPrismFlags() error {
	if endpoint, _ := given("endpoint"); endpoint != "" {
		return fmt.Errorf("--endpoint is %q, but Prism runs in this process: add --runner flink, or leave it out", endpoint)
	}
	if environment, _ := given("environment_type"); environment != "" && !strings.EqualFold(environment, "LOOPBACK") {
		return fmt.Errorf("--environment_type is %q, but on Prism the workers must be in this process, which acks for them: leave it out, or add --runner flink", environment)
	}
	return nil
}

func given(name string) (value string, ok bool) {
	flag.Visit(func(f *flag.Flag) {
		if f.Name == name {
			value, ok = f.Value.String(), true
		}
	})
	return value, ok
}

func flinkFromFlags(f Flink) (*Flink, error) {
	f.JobEndpoint = cmp.Or(f.JobEndpoint, *jobopts.Endpoint)
	if f.Parallelism == 0 && *jobopts.Parallelism != -1 { // -1 is the flag's default.
		f.Parallelism = *jobopts.Parallelism
	}
	name, nameIsSet := os.LookupEnv(jobNameVariable)
	_, nameIsGiven := given("job_name")
	f.JobName = cmp.Or(f.JobName, *jobopts.JobName, name)

	switch environment, pool := strings.ToUpper(*jobopts.EnvironmentType), *jobopts.EnvironmentConfig; {
	case f.JobEndpoint == "":
		return nil, errors.New("a job on Flink needs the HOST:PORT of Beam's job server: give --endpoint, or Flink.JobEndpoint")
	case f.JobName == "" && nameIsGiven: // As from a shell variable that is not set.
		return nil, errors.New("--job_name is empty, which would start a second job: give a name, or leave it out")
	case f.JobName == "" && nameIsSet:
		return nil, fmt.Errorf("%s is empty, which would start a second job: give a name, or unset it", jobNameVariable)
	case f.WorkerPool != "", environment == "LOOPBACK", environment == "" && pool == "":
	case environment == "EXTERNAL" && pool != "":
		f.WorkerPool = pool
	default:
		return nil, fmt.Errorf("--environment_type is %q and --environment_config %q, but on Flink the workers must be a pool that outlives its tasks: "+
			"start this program with --serve_workers localhost:50000 beside each task manager, and give --environment_type EXTERNAL --environment_config localhost:50000; "+
			"on one machine, leave both out", *jobopts.EnvironmentType, pool)
	}
	return &f, f.Validate()
}
