package monitoring

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// portRange is how many workers on one host can share a configured address.
const portRange = 16

// served maps each address that was asked for to the one that was bound.
var served = struct {
	sync.Mutex
	addrs map[string]net.Addr
}{addrs: map[string]net.Addr{}}

// Serve serves [Handler] on addr, a HOST:PORT, for the life of the process, and
// logs and returns the address that it bound. Port 0 picks a free port; any
// other that is taken is an error. Asking again for the same addr returns the
// same address, so jobs in one process share a listener.
//
// Nothing stops the server: what a job leaves behind can only be read after it.
func Serve(addr string) (net.Addr, error) { return serve(addr, 1) }

// ServeNear is like [Serve], but takes the first free port of the 16 that begin
// with that of addr, so that several processes on a host can be given the same one.
func ServeNear(addr string) (net.Addr, error) { return serve(addr, portRange) }

// ServeOnWorkers sends addr with every pipeline that this process submits from
// now on, and each worker process calls [ServeNear] with it as it starts. A
// worker that cannot listen logs why, and runs on. The error is for a malformed
// addr.
//
// It is for workers that Beam starts, as on Dataflow. On Prism and in a worker
// pool, use pipelines.ServeMetrics or BEAMPUBSUB_METRICS_ADDR.
func ServeOnWorkers(addr string) error {
	if _, _, err := split(addr); err != nil {
		return err
	}
	sendToWorkers(addr)
	return nil
}

var sendToWorkers = worker.RegisterSetting("beampubsub_metrics_addr", func(addr string) {
	if _, err := ServeNear(addr); err != nil {
		logs.Error("this worker serves no metrics", "error", err)
	}
})

func serve(addr string, ports int) (net.Addr, error) {
	served.Lock()
	defer served.Unlock()
	if bound, ok := served.addrs[addr]; ok {
		return bound, nil
	}
	listener, err := listen(addr, ports)
	if err != nil {
		return nil, err
	}
	served.addrs[addr] = listener.Addr()
	server := &http.Server{Handler: Handler(), ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	go func() {
		err := server.Serve(listener)
		logs.Error("metrics are no longer served", "addr", listener.Addr().String(), "error", err)
	}()
	logs.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics", "status", "http://"+listener.Addr().String()+"/")
	return listener.Addr(), nil
}

// listen binds the first free one of so many ports, beginning with that of addr.
func listen(addr string, ports int) (net.Listener, error) {
	host, first, err := split(addr)
	if err != nil {
		return nil, err
	}
	last := min(first+ports-1, math.MaxUint16)
	if first == 0 {
		last = 0
	}
	var firstErr error
	for port := first; port <= last; port++ {
		listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err == nil {
			return listener, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	where := strconv.Quote(addr)
	if last > first {
		where += fmt.Sprintf(" or any port up to %d", last)
	}
	return nil, fmt.Errorf("cannot serve metrics on %s: %w; choose another address, or port 0 for any free port", where, firstErr)
}

func split(addr string) (host string, port int, err error) {
	host, digits, splitErr := net.SplitHostPort(addr)
	number, parseErr := strconv.ParseUint(digits, 10, 16)
	if splitErr != nil || parseErr != nil {
		return "", 0, fmt.Errorf("metrics address %q is not HOST:PORT: write 127.0.0.1:9464, say, or :9464 for every interface", addr)
	}
	return host, int(number), nil
}
