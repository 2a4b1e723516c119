package main

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// These tests hold the files in deploy/ to the command that they run.

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

type mount struct {
	Name string
	Path string `yaml:"mountPath"`
}

type claim struct{ Metadata struct{ Name string } }

type container struct {
	Name, Image string
	Args        []string
	Mounts      []mount `yaml:"volumeMounts"`
	Startup     probe   `yaml:"startupProbe"`
	Liveness    probe   `yaml:"livenessProbe"`
	Readiness   probe   `yaml:"readinessProbe"`

	grace  time.Duration // Of its pod.
	claims []claim       // Of its StatefulSet.
}

func readDeployFile(t *testing.T, name string) []byte {
	content, err := os.ReadFile("../../deploy/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// ourContainers returns those of a manifest that run the command.
func ourContainers(t *testing.T, name string) (ours []container) {
	for documents := yaml.NewDecoder(bytes.NewReader(readDeployFile(t, "kubernetes/"+name))); ; {
		var deployment struct {
			Spec struct {
				Claims   []claim `yaml:"volumeClaimTemplates"`
				Template struct {
					Spec struct {
						GraceSeconds int `yaml:"terminationGracePeriodSeconds"`
						Containers   []container
						Sidecars     []container `yaml:"initContainers"`
					}
				}
			}
		}
		if err := documents.Decode(&deployment); errors.Is(err, io.EOF) {
			return ours
		} else if err != nil {
			t.Fatal(err)
		}
		pod := deployment.Spec.Template.Spec
		for _, c := range slices.Concat(pod.Containers, pod.Sidecars) {
			c.claims = deployment.Spec.Claims
			if c.grace = time.Duration(pod.GraceSeconds) * time.Second; strings.Contains(c.Image, "beampubsub") {
				ours = append(ours, c)
			}
		}
	}
}

// checkUsage checks a command line as the command does, without running its task.
func checkUsage(t *testing.T, args []string, grace time.Duration) *app {
	a := new(app)
	root := a.root()
	root.SetArgs(args)
	if err := root.Execute(); err != nil || a.task == nil {
		t.Errorf("%q: %v", args, err)
	}
	if grace <= a.shutdownTimeout+time.Second {
		t.Errorf("%q would be killed after %v, within its shutdown timeout of %v", args, grace, a.shutdownTimeout)
	}
	return a
}

func TestTheManifestsUseTheCommandRightly(t *testing.T) {
	t.Setenv("PUBSUB_EMULATOR_HOST", pubsubtest.New(t).Addr())
	containers := slices.Concat(ourContainers(t, "relay.yaml"), ourContainers(t, "count.yaml"), ourContainers(t, "flink.yaml"))
	if len(containers) != 4 {
		t.Fatalf("want a relay, a count, a pool and a submitter, got %+v", containers)
	}
	for _, c := range containers {
		if a := checkUsage(t, c.Args, c.grace); a.metricsAddr != ":9464" || c.Liveness.HTTPGet.Path != "/healthz" || c.Image != containers[0].Image {
			t.Errorf("got %+v", c)
		}
	}
}

func TestTheUnitUsesTheCommandRightly(t *testing.T) {
	unit := string(readDeployFile(t, "systemd/beampubsub-relay.service"))
	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)`).FindStringSubmatch(unit)[1]
	}
	for _, variable := range regexp.MustCompile(`(?m)^Environment=(\w+)=(.*)`).FindAllStringSubmatch(unit, -1) {
		t.Setenv(variable[1], variable[2])
	}
	for flag, value := range map[string]string{"project": "shop", "subscription": "orders-in", "topic": "shipping", "emulator": pubsubtest.New(t).Addr()} {
		t.Setenv(variableOf(flag), value)
	}
	grace, _ := time.ParseDuration(setting("TimeoutStopSec"))
	if a := checkUsage(t, strings.Fields(setting("ExecStart"))[1:], grace); a.metricsAddr == "" || a.logFormat != jsonLog {
		t.Errorf("the unit's variables were not taken: %+v", a)
	}
	if setting("StateDirectory") != "%N" || setting("StateDirectoryMode") != "0700" {
		t.Error("the unit has no private state folder of its own")
	}
}

func TestTheStatefulSetKeepsItsStateInTheImagesFolderOnAClaimedVolume(t *testing.T) {
	c, image := ourContainers(t, "count.yaml")[0], string(readDeployFile(t, "../Dockerfile"))
	folder := regexp.MustCompile(`(?m)^ENV STATE_DIRECTORY=(.*)`).FindStringSubmatch(image)[1]
	user := regexp.MustCompile(`(?m)^USER (.*)`).FindStringSubmatch(image)[1]
	if !regexp.MustCompile(`(?m)^COPY .*--chown=` + user + ` \S+ ` + folder + `$`).MatchString(image) {
		t.Errorf("the image's user %s does not own %s", user, folder)
	}
	if strings.Contains(image, "BEAMPUBSUB_STATE_DIR=") {
		t.Error("the image names its state folder, so a read-only container would fail")
	}
	if len(c.claims) != 1 || !slices.Contains(c.Mounts, mount{c.claims[0].Metadata.Name, folder}) || !slices.Contains(c.Args, "--state-dir="+folder) {
		t.Errorf("%s is not the state folder, on the claimed volume: %+v", folder, c)
	}
}

func TestTheUnitRestartsAfterACrash(t *testing.T) {
	w := newWorld(t)
	crashing := testbinary.Start(t, w.args(relay)...)
	w.Eventually("a stream", func() bool { return w.Stats("src-sub").OpenStreams > 0 })
	crashing.Signal(syscall.SIGABRT)
	status := strconv.Itoa(crashing.Wait(soon).Status)

	unit := string(readDeployFile(t, "systemd/beampubsub-relay.service"))
	excused := regexp.MustCompile(`(?m)^(RestartPreventExitStatus|SuccessExitStatus)=.*\b(` + status + `|SIGABRT)\b`).FindString(unit)
	if status == "0" || excused != "" || !strings.Contains(unit, "\nRestart=on-failure\n") {
		t.Errorf("a crash gives status %s, after which the unit does not restart: %q", status, excused)
	}
}

func TestTheManifestsForPrismRunAndPassTheirProbes(t *testing.T) {
	for name, topics := range map[string][2]string{"relay.yaml": {"orders", "shipping"}, "count.yaml": {"clicks", "clicks-per-minute"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ps := pubsubtest.New(t, pubsubtest.Topic(topics[0], topics[0]+"-in"), pubsubtest.Topic(topics[1], "out"))
			c := ourContainers(t, name)[0]
			job := testbinary.Start(t, append(c.Args, "--emulator", ps.Addr(), "--project", pubsubtest.Project, "--metrics-addr", "127.0.0.1:0", "--state-dir", t.TempDir())...)
			address := job.AwaitStderr(`serving metrics.*?(127\.0\.0\.1:\d+)`)[1]
			ps.Publish(topics[0], pubsubtest.Text("tea")...)
			ps.Eventually("a delivery", func() bool { return ps.Stats(topics[0]+"-in").Delivered > 0 })
			if name == "relay.yaml" { // The count's row takes a minute.
				ps.Await("out", 1)
			}
			for _, p := range []probe{c.Startup, c.Liveness, c.Readiness} {
				ps.Eventually("an answer to "+p.HTTPGet.Path, func() bool { return answers("http://" + address + p.HTTPGet.Path) })
			}
			job.Signal(syscall.SIGTERM)
			expect(t, job.Wait(c.grace), exitClean)
		})
	}
}

func answers(url string) bool {
	response, err := http.Get(url)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}
