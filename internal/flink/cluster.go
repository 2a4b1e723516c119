// Package flink watches and stops jobs through Flink's REST API.
//
// Beam's job server cannot: it says nothing of a job's restarts, and it answers
// a cancellation by ceasing to watch the job, which runs on.
package flink

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const requestTimeout = 8 * time.Second

// ErrUnknown means that Flink has no record of what was asked for.
var ErrUnknown = errors.New("not known to Flink")

// A Cluster is a Flink session cluster.
type Cluster struct {
	url    string
	client *http.Client
	// savepoints is where a drain may write, which Flink insists on.
	savepoints string
}

// Connect checks that Flink answers at restURL, and that it can keep checkpoints.
func Connect(ctx context.Context, restURL string) (*Cluster, error) {
	c := &Cluster{
		url:    strings.TrimSuffix(restURL, "/"),
		client: &http.Client{Timeout: requestTimeout, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment}},
	}
	var entries []struct{ Key, Value string }
	if err := c.get(ctx, "/jobmanager/config", &entries); err != nil {
		c.Close()
		return nil, fmt.Errorf("no Flink REST API answers at %q (%w): start Flink, or give its address with --flink-rest (Flink.RESTURL)", redact(restURL), err)
	}
	config := make(map[string]string)
	for _, entry := range entries {
		config[entry.Key] = entry.Value
	}
	for _, key := range []string{"execution.checkpointing.dir", "state.checkpoints.dir"} { // the name since 1.20, and before
		if c.savepoints = config[key]; c.savepoints != "" {
			return c, nil
		}
	}
	c.Close()
	return nil, fmt.Errorf("the Flink cluster at %q keeps no checkpoints, so acknowledged messages could be lost: "+
		"set execution.checkpointing.dir in its configuration to storage that all of its hosts share", redact(restURL))
}

// Close drops the cluster's idle connections.
func (c *Cluster) Close() { c.client.CloseIdleConnections() }

// FreeSlots returns how many subtasks the cluster can start now.
func (c *Cluster) FreeSlots(ctx context.Context) (int, error) {
	var overview struct {
		Free int `json:"slots-available"`
	}
	err := c.get(ctx, "/overview", &overview)
	return overview.Free, err
}

// Find returns the job of that name, or [ErrUnknown].
func (c *Cluster) Find(ctx context.Context, name string) (*Job, error) {
	var overview struct{ Jobs []struct{ JID, Name string } }
	if err := c.get(ctx, "/jobs/overview", &overview); err != nil {
		return nil, err
	}
	for _, job := range overview.Jobs {
		if job.Name == name {
			return &Job{ID: job.JID, cluster: c, path: "/jobs/" + url.PathEscape(job.JID)}, nil
		}
	}
	return nil, ErrUnknown
}

func (c *Cluster) get(ctx context.Context, path string, answer any) error {
	return c.call(ctx, http.MethodGet, path, nil, answer)
}

// call sends request and decodes the answer, both as JSON. Either may be nil.
func (c *Cluster) call(ctx context.Context, method, path string, request, answer any) error {
	var body bytes.Buffer
	if request != nil {
		if err := json.NewEncoder(&body).Encode(request); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, &body)
	if err != nil {
		return err
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which callers name
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusNotFound:
		return ErrUnknown
	case resp.StatusCode >= http.StatusMultipleChoices:
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 200))
		return fmt.Errorf("%s: %q", resp.Status, text)
	case answer == nil:
		return nil
	}
	return json.NewDecoder(resp.Body).Decode(answer)
}

func redact(address string) string {
	if parsed, err := url.Parse(address); err == nil {
		return parsed.Redacted()
	}
	return address
}
