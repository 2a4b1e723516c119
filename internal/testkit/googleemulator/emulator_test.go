package googleemulator

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// Most of the proxy is tested by the conformance suite in package pubsubtest.

func start(t *testing.T) *Emulator {
	e, err := Start()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

const topic, sub = "projects/test/topics/orders", "projects/test/subscriptions/orders"

// startWithSubscription also returns a function that makes a call.
func startWithSubscription(t *testing.T) (*Emulator, func(context.Context, broker.Method, proto.Message, codes.Code) []byte) {
	e := start(t)
	call := func(ctx context.Context, method broker.Method, request proto.Message, want codes.Code) []byte {
		t.Helper()
		raw, err := proto.Marshal(request)
		if err == nil {
			raw, err = e.Call(ctx, method, raw)
		}
		if status.Code(err) != want {
			t.Fatalf("%s: got %v, want %v", method, err, want)
		}
		return raw
	}
	call(t.Context(), broker.CreateTopic, &pb.Topic{Name: topic}, codes.OK)
	call(t.Context(), broker.CreateSubscription, &pb.Subscription{Name: sub, Topic: topic, AckDeadlineSeconds: 600}, codes.OK)
	return e, call
}

func TestBacklogIsTrueWhenAnAckMeetsAnExpiry(t *testing.T) {
	e, call := startWithSubscription(t)
	for range 100 {
		call(t.Context(), broker.Publish, &pb.PublishRequest{Topic: topic, Messages: []*pb.PubsubMessage{{Data: []byte("x")}}}, codes.OK)
		received := decode[pb.PullResponse](call(t.Context(), broker.Pull, &pb.PullRequest{Subscription: sub, MaxMessages: 1000}, codes.OK)).ReceivedMessages
		if backlog := e.Stats(sub).Backlog; backlog != len(received) {
			t.Fatalf("the backlog is said to be %d, and the emulator has %d", backlog, len(received))
		}
		var expiry sync.WaitGroup
		expiry.Go(func() { e.ExpireLeases(func(string) bool { return true }) })
		call(t.Context(), broker.Acknowledge, &pb.AcknowledgeRequest{Subscription: sub, AckIds: ackIDs(received)}, codes.OK)
		expiry.Wait()
	}
}

func TestPullHandsBackWhatItsClientLeft(t *testing.T) {
	e, call := startWithSubscription(t)
	call(t.Context(), broker.Publish, &pb.PublishRequest{Topic: topic, Messages: []*pb.PubsubMessage{{Data: []byte("x")}}}, codes.OK)

	pull := &pb.PullRequest{Subscription: sub, MaxMessages: 1}
	left, leave := context.WithCancel(t.Context())
	leave()
	call(left, broker.Pull, pull, codes.Canceled)

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	if got := decode[pb.PullResponse](call(ctx, broker.Pull, pull, codes.OK)).ReceivedMessages; len(got) != 1 {
		t.Errorf("got %v, want the message that the first Pull took", got)
	}
	if got, want := e.Stats(sub), (broker.Stats{Backlog: 1, Outstanding: 1, Delivered: 2, Redelivered: 1, Nacked: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestCloseEndsTheEmulator(t *testing.T) {
	e := start(t)
	listening := func() bool {
		conn, err := net.Dial("tcp", e.process.address)
		if err == nil {
			conn.Close()
		}
		return err == nil
	}
	before := listening()
	e.Close()
	if after := listening(); !before || after {
		t.Errorf("listening before Close: %v; after: %v", before, after)
	}
}

// standIn makes Start run a shell script instead of the emulator.
func standIn(t *testing.T, script string) {
	if runtime.GOOS == "windows" {
		t.Skip("the stand-in for the emulator is a shell script")
	}
	root := t.TempDir()
	t.Setenv("CLOUDSDK_ROOT_DIR", root)
	t.Setenv("JAVA_HOME", root)
	bin := filepath.Join(root, "platform", "pubsub-emulator", "bin")
	if err := os.MkdirAll(bin, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(bin, scriptName), []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
		t.Fatal(err)
	}
}

const failToBind = "echo java.net.BindException: Address already in use; exec sleep 600"

func TestStartTriesAnotherPort(t *testing.T) {
	standIn(t, `if mkdir "$0.tried"; then `+failToBind+`; fi; echo Server started; exec sleep 600`)
	start(t)
}

func TestStartGivesUpOnPorts(t *testing.T) {
	standIn(t, failToBind)
	if _, err := Start(); !errors.Is(err, errPortTaken) {
		t.Errorf("got %v", err)
	}
}

func TestFailedStartSaysWhy(t *testing.T) {
	standIn(t, "echo wrong Java >&2; exit 3")
	if _, err := Start(); err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(err.Error(), "wrong Java") {
		t.Errorf("got %v", err)
	}
}
