package main

import (
	"net"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
)

func TestWaitOutlastsABrokerThatStartsLate(t *testing.T) {
	t.Parallel()
	// The port stays ours, and refuses every connection until the broker has it.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := testbinary.Start(t, "relay", "--emulator", listener.Addr().String(), "--project", "p", "--subscription", "src", "--topic", "dst", "--wait", "5m", "--until-idle", "1s")
	for range 3 {
		if conn, err := listener.Accept(); err == nil {
			conn.Close()
		}
	}
	p.AwaitStderr("waiting for the")
	b := broker.New()
	defer b.Close()
	b.LeastRoles()
	b.Serve(listener)
	const src, dst, subscription = "projects/p/topics/src", "projects/p/topics/dst", "projects/p/subscriptions/src"
	for _, err := range []error{
		broker.Await(t.Context(), func() bool { return b.Calls(broker.Publish) > 1 && b.Calls(broker.ModifyAckDeadline) > 1 }),
		b.CreateTopic(src), b.CreateSubscription(&pubsubpb.Subscription{Name: subscription, Topic: src}),
		b.Publish(t.Context(), src, numbered(3)...), b.CreateTopic(dst),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	expect(t, p.Wait(soon), exitClean, "acked 3")
}

func TestWaitEndsWithItsLimitOrASignal(t *testing.T) {
	w := newWorld(t)
	expect(t, w.run(exitFailed, "publish --topic absent --wait 1s", "a"), exitFailed, "waited 1s (--wait)", "topics/absent")
	for _, line := range []string{"tail --subscription absent", "relay --subscription absent --topic dst"} {
		p := w.start(line + " --wait 1h")
		p.AwaitStderr("waiting for the subscription")
		p.Signal(syscall.SIGTERM)
		expect(t, p.Wait(20*time.Second), exitClean)
	}
}
