package monitoring_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/beampubsub/beampubsub/monitoring"
)

func ExampleCollector() {
	registry := prometheus.NewRegistry()
	registry.MustRegister(monitoring.Collector())

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(families[0].GetName())
	// Output: beampubsub_abandoned_shutdowns_running
}

func ExampleHandler() {
	mux := http.NewServeMux()
	mux.Handle("/pubsub/", http.StripPrefix("/pubsub", monitoring.Handler()))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/pubsub/readyz", nil))
	fmt.Print(response.Body)
	// Output: ok
}

func ExampleServe() {
	addr, err := monitoring.Serve("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	response, err := http.Get("http://" + addr.String() + "/healthz")
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	// Output: 200 OK
}

func ExampleServeNear() {
	// The first process on a host gets port 9464, the second 9465, and so on.
	if _, err := monitoring.ServeNear("127.0.0.1:9464"); err != nil {
		log.Fatal(err)
	}
}

func ExampleServeOnWorkers() {
	// Before beamx.Run.
	if err := monitoring.ServeOnWorkers(":9464"); err != nil {
		log.Fatal(err)
	}
}
