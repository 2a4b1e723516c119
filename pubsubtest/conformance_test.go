package pubsubtest_test

import (
	"slices"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

type options = []pubsubtest.SubscriptionOption

var (
	ordered     = options{pubsubtest.Ordered()}
	exactlyOnce = options{pubsubtest.ExactlyOnce()}
)

// agreements holds what the broker and Google's emulator both do.
var agreements = []struct {
	name    string
	options options
	run     func(*scene)
}{
	{"a message arrives whole", nil, messageArrivesWhole},
	{"a 9 MB message arrives through gzip", nil, largeMessageArrives},
	{"each subscription gets what follows its creation", nil, fanOut},
	{"bad requests are refused whole", nil, badRequestsAreRefused},
	{"resources come and go", nil, resourcesComeAndGo},
	{"a nack redelivers under a new ack ID", nil, nackRedelivers},
	{"an ack after a nack has no effect", nil, lateAckIsIgnored},
	{"exactly-once names the ack ID that came late", exactlyOnce, lateAckIsNamed},
	{"a lease runs out unless acked or extended", nil, leaseRunsOut},
	{"acks and nacks ride on a stream", nil, acksRideOnStream},
	{"a half-close ends a stream and keeps its leases", nil, halfCloseKeepsLeases},
	{"dead streams take no messages", nil, deadStreamsTakeNothing},
	{"a Pull waits for a message", nil, pullWaitsForMessage},
	{"a cancelled Pull takes no messages", options{pubsubtest.AckDeadline(10 * time.Minute)}, cancelledPullTakesNothing},
	{"deleting a subscription ends its streams", nil, deletionEndsStreams},
	{"a key waits for its last delivery", ordered, keyWaitsForAcks},
	{"an early ack of an ordered message holds", ordered, earlyAckHolds},
	{"responses describe the subscription", slices.Concat(ordered, exactlyOnce), responsesDescribeSubscription},
	{"a message is dead-lettered", options{pubsubtest.DeadLetterPolicy("dead", 5)}, messageIsDeadLettered},
	{"seek to a time", options{pubsubtest.RetainAcked()}, seekToTime},
	{"seek to a snapshot", nil, seekToSnapshot},
	{"an update changes what its mask names", nil, updatesFollowTheMask},
	{"lists come in pages", nil, listsComeInPages},
	{"a failed push comes again", nil, pushIsRetried},
	{"a push can be unwrapped", nil, pushCanBeUnwrapped},
	{"schemas and revisions come and go", nil, schemasComeAndGo},
	{"bad schema settings are refused", nil, badSchemaSettingsAreRefused},
	{"a message is stamped with the newest revision that it fits", nil, messagesAreStamped},
	{"Avro's JSON is judged", nil, avroJSONIsJudged},
	{"binary Avro is judged", nil, avroBinaryIsJudged},
	{"REST answers a health check", nil, restAnswersHealthCheck},
	{"REST carries messages", nil, restCarriesMessages},
	{"REST lists, updates and deletes", nil, restAdministers},
	{"REST takes other spellings", nil, restTakesOtherSpellings},
	{"REST serves schemas", nil, restServesSchemas},
	{"statistics follow the traffic", nil, statisticsFollowTraffic},
	{"Google's client gets every message", nil, googleClientRoundTrip},
	{"Google's client has its acks confirmed", exactlyOnce, googleClientRoundTrip},
	{"Google's client gets keys in order", ordered, googleClientRoundTrip},
}

func TestConformance(t *testing.T) {
	t.Run("broker", func(t *testing.T) {
		conform(t, pubsubtest.New(t).Server, func(d difference) string { return d.broker })
	})
	t.Run("emulator", func(t *testing.T) {
		conform(t, pubsubtest.New(t, pubsubtest.Emulator()).Server, func(d difference) string { return d.emulator })
	})
}

func conform(t *testing.T, server *pubsubtest.Server, expected func(difference) string) {
	// These hit the whole server, so they come before the parallel cases.
	for _, c := range faultCases {
		t.Run(c.name, func(t *testing.T) { c.run(newScene(t, server)) })
	}
	for _, c := range agreements {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.run(newScene(t, server, c.options...))
		})
	}
	for _, d := range differences {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			if got := d.probe(newScene(t, server, d.options...)); got != expected(d) {
				t.Errorf("got %q, want %q", got, expected(d))
			}
		})
	}
}
