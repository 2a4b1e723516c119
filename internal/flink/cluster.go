// Package flink runs a job on a Flink cluster: it submits the job through
// Beam's job server, and watches and stops it through Flink's REST API.
//
// The job server cannot do the last two: it says nothing of a job's restarts,
// and it answers a cancellation by ceasing to watch the job, which runs on.
package flink

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/googleapis/gax-go/v2"
)

const requestTimeout = 8 * time.Second

var (
	// ErrUnknown means that Flink's list of jobs lacks the one that was asked for.
	ErrUnknown = errors.New("not known to Flink")
	// errNotFound does not prove that a job is gone: a proxy that has lost its
	// route answers the same.
	errNotFound = errors.New("404 Not Found")
)

// A Cluster is a Flink session cluster.
type Cluster struct {
	url    string
	client *http.Client
	// checkpoints is the cluster's directory for checkpoints, and backend its
	// state backend, if it sets one.
	checkpoints, backend string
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
		return nil, fmt.Errorf("no Flink REST API answers at %q (%w): start Flink, or give its address with Flink.RESTURL",
			redact(restURL), err)
	}
	config := make(map[string]string)
	for _, entry := range entries {
		config[entry.Key] = entry.Value
	}
	// Each setting has had two names.
	c.backend = cmp.Or(config["state.backend.type"], config["state.backend"])
	if c.checkpoints = cmp.Or(config["execution.checkpointing.dir"], config["state.checkpoints.dir"]); c.checkpoints != "" {
		c.checkpoints = strings.TrimSuffix(c.checkpoints, "/")
		return c, nil
	}
	c.Close()
	return nil, fmt.Errorf("the Flink cluster at %q keeps no checkpoints, so acknowledged messages could be lost: "+
		"set execution.checkpointing.dir in its configuration to storage that all of its hosts share", redact(restURL))
}

// beamsBackend returns Beam's name for the cluster's state backend, or nothing
// if Beam has no name for it. Beam can set a job's checkpoint directory only by
// choosing its backend.
func (c *Cluster) beamsBackend() string {
	return map[string]string{"": "filesystem", "hashmap": "filesystem", "filesystem": "filesystem", "rocksdb": "rocksdb"}[strings.ToLower(c.backend)]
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

// A listing is one job in Flink's list, which keeps those that have ended for an hour.
type listing struct {
	JID, Name string
	State     State
}

func (c *Cluster) list(ctx context.Context) ([]listing, error) {
	var overview struct{ Jobs []listing }
	if err := c.get(ctx, "/jobs/overview", &overview); err != nil {
		return nil, err
	}
	if overview.Jobs == nil {
		return nil, errors.New("the answer is not Flink's list of jobs")
	}
	return overview.Jobs, nil
}

func (c *Cluster) job(id string) *Handle {
	return &Handle{ID: id, cluster: c, path: "/jobs/" + url.PathEscape(id)}
}

// Find returns the job of that name whose ID is not among earlier, or [ErrUnknown].
func (c *Cluster) Find(ctx context.Context, name string, earlier ...string) (*Handle, error) {
	jobs, err := c.list(ctx)
	if err != nil {
		return nil, err
	}
	for _, job := range jobs {
		if job.Name == name && !slices.Contains(earlier, job.JID) {
			return c.job(job.JID), nil
		}
	}
	return nil, ErrUnknown
}

// namesakes returns the jobs of that name that run, and the IDs of those that have ended.
func (c *Cluster) namesakes(ctx context.Context, name string) (running []*Handle, ended []string, err error) {
	jobs, err := c.list(ctx)
	for _, job := range jobs {
		switch {
		case job.Name != name:
		case job.State.Ended():
			ended = append(ended, job.JID)
		default:
			running = append(running, c.job(job.JID))
		}
	}
	return running, ended, err
}

// An operation is Flink's account of work that it does in the background.
type operation struct {
	Status    struct{ ID string }
	Operation struct {
		Location string
		Failure  struct {
			Trace string `json:"stack-trace"`
		} `json:"failure-cause"`
	}
}

func (o operation) completed() bool { return o.Status.ID == "COMPLETED" }

// begin starts an operation, and returns its ID, ready for a path.
func (c *Cluster) begin(ctx context.Context, path string, request any) (id string, err error) {
	var trigger struct {
		ID string `json:"request-id"`
	}
	err = c.call(ctx, http.MethodPost, path, request, &trigger)
	return url.PathEscape(trigger.ID), err
}

// dispose asks Flink to delete a savepoint. It returns an error only if Flink
// could not be asked, and not if the deletion failed.
func (c *Cluster) dispose(ctx context.Context, savepoint string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	id, err := c.begin(ctx, "/savepoint-disposal", map[string]string{"savepoint-path": savepoint})
	for err == nil {
		var answer operation
		if c.get(ctx, "/savepoint-disposal/"+id, &answer) == nil && answer.completed() {
			return nil
		}
		err = gax.Sleep(ctx, pollInterval)
	}
	return fmt.Errorf("asking Flink to delete %s: %w", savepoint, err)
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
		return errNotFound
	case resp.StatusCode >= http.StatusMultipleChoices:
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 200))
		// Asked for the status of a job that it lacks, Flink answers 500.
		if bytes.Contains(text, []byte("FlinkJobNotFoundException")) {
			return errNotFound
		}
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
