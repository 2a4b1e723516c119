package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"
)

var products = map[string]Product{
	"TEA-1": {"Green tea", 450},
	"POT-2": {"Teapot", 2900},
}

// catalogue stands in for a service of yours. It takes 50 ms to answer, and
// fails one request in ten, or all of them while it is down.
type catalogue struct {
	*httptest.Server
	requests atomic.Int64
	down     atomic.Bool
}

func startCatalogue() *catalogue {
	c := new(catalogue)
	c.Server = httptest.NewServer(c)
	return c
}

func (c *catalogue) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	time.Sleep(50 * time.Millisecond)
	product, known := products[r.URL.Query().Get("sku")]
	switch {
	case c.requests.Add(1)%10 == 1, c.down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case !known:
		w.WriteHeader(http.StatusNotFound)
	default:
		_ = json.NewEncoder(w).Encode(product) // A caller that has gone needs no answer.
	}
}
