package local

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/googleapis/gax-go/v2"
)

// What a port of a [Config] can be, other than a number.
const (
	// AnyPort is a free one.
	AnyPort = 0
	// UsualPort is the one that the last cluster in the directory had. In a new
	// directory it is Beam's or Flink's default, or a free one if that is taken.
	UsualPort = -1
)

// portPatience lets the processes of a cluster that was just killed go.
const portPatience = 3 * time.Second

const logConfig = `rootLogger.level = INFO
rootLogger.appenderRef.out.ref = out
appender.out.type = RollingFile
appender.out.name = out
appender.out.fileName = ${sys:log.file}
appender.out.filePattern = ${sys:log.file}.%i
appender.out.policies.type = Policies
appender.out.policies.size.type = SizeBasedTriggeringPolicy
appender.out.policies.size.size = 20MB
appender.out.strategy.type = DefaultRolloverStrategy
appender.out.strategy.max = 2
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = %d{ISO8601} %-5p %c{1} %m%n
`

//go:embed flink.yaml
var flinkConfig string

// scratch holds what no later cluster needs. Each start empties it.
func (c *cluster) scratch() string { return filepath.Join(c.Dir, "flink-scratch") }

// claimDir keeps a second cluster out of the directory, where it would resume
// jobs that are still running.
func (c *cluster) claimDir() (release func(), err error) {
	if c.Dir, err = filepath.Abs(c.Dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(c.Dir, "checkpoints"), 0o755); err != nil {
		return nil, fmt.Errorf("cannot keep checkpoints in %s: %w", c.Dir, err)
	}
	lock := flock.New(filepath.Join(c.Dir, "flink.lock"))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("cannot lock %s: %w", c.Dir, err)
	case !locked:
		return nil, fmt.Errorf("a cluster already runs in %s: use it, stop it, or choose another directory", c.Dir)
	}
	return func() { _ = lock.Close() }, nil // The process's end unlocks it too.
}

// configure settles the ports, and writes the files that the processes read.
func (c *cluster) configure(ctx context.Context) error {
	var last struct{ JobPort, RESTPort int }
	portsFile := filepath.Join(c.Dir, "flink-ports.json")
	text, err := os.ReadFile(portsFile)
	if err == nil {
		err = json.Unmarshal(text, &last)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("the last cluster's ports are not known", "file", portsFile, "error", err)
	}

	rpcPort := AnyPort
	for _, p := range []struct {
		port           *int
		last, standard int
		flag           string
	}{{&c.JobPort, last.JobPort, 8099, "--job-port"}, {&c.RESTPort, last.RESTPort, 8081, "--rest-port"}, {port: &rpcPort}} {
		var listener net.Listener
		if *p.port == UsualPort && p.last == 0 {
			if listener, err = listen(p.standard); err != nil {
				slog.Warn("the usual port is taken, so this directory gets another", "port", p.standard)
			}
		}
		if *p.port == UsualPort {
			*p.port = p.last
		}
		if listener == nil {
			if listener, err = awaitPort(ctx, *p.port); err != nil {
				return fmt.Errorf("%w: free it, or choose another with %s", err, p.flag)
			}
		}
		defer listener.Close() // Held until all are chosen, so that they differ.
		*p.port = listener.Addr().(*net.TCPAddr).Port
	}

	config := strings.NewReplacer(
		"${CHECKPOINTS}", strconv.Quote("file://"+filepath.ToSlash(filepath.Join(c.Dir, "checkpoints"))),
		"${RPC_PORT}", strconv.Itoa(rpcPort), "${REST_PORT}", strconv.Itoa(c.RESTPort),
	).Replace(flinkConfig) + os.Getenv("FLINK_PROPERTIES") // Flink's own image takes further settings from this variable too.
	return errors.Join(
		os.RemoveAll(c.scratch()),
		write(portsFile, fmt.Sprintf("{\"jobPort\":%d,\"restPort\":%d}\n", c.JobPort, c.RESTPort)),
		write(filepath.Join(c.scratch(), "config.yaml"), config),
		write(filepath.Join(c.scratch(), "log4j2.properties"), logConfig))
}

func listen(port int) (net.Listener, error) { return net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)) }

func awaitPort(ctx context.Context, port int) (net.Listener, error) {
	ctx, cancel := context.WithTimeout(ctx, portPatience)
	defer cancel()
	for {
		if listener, err := listen(port); err == nil || gax.Sleep(ctx, 100*time.Millisecond) != nil {
			return listener, err
		}
	}
}
