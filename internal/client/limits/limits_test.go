package limits

import (
	"strconv"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
)

const topic = "projects/p/topics/orders"

func attribute(key, value string) connector.Message {
	return connector.Message{Attributes: map[string]string{key: value}}
}

func attributes(n int) connector.Message {
	m := connector.Message{Attributes: map[string]string{}}
	for i := range n {
		m.Attributes[strconv.Itoa(i)] = ""
	}
	return m
}

func TestCheck(t *testing.T) {
	data := []byte("x")
	// The topic's field, and five bytes of framing each for the message and its data.
	const largest = RequestBytes - (2 + len(topic)) - 10
	for name, c := range map[string]struct {
		message connector.Message
		want    string
	}{
		"data alone":           {connector.Message{Data: data}, ""},
		"an attribute alone":   {attribute("k", ""), ""},
		"an ordering key only": {connector.Message{OrderingKey: "k"}, "is empty"},
		"100 attributes":       {attributes(100), ""},
		"101 attributes":       {attributes(101), "101 attributes, and the limit is 100"},
		"empty key":            {attribute("", "v"), "empty key"},
		"longest key":          {attribute(strings.Repeat("é", 128), "v"), ""},
		"long key":             {attribute(strings.Repeat("é", 128)+"x", "v"), "257 bytes, and the limit is 256"},
		"binary key":           {attribute("\xff\n", "v"), `key "\xff\n" is not valid UTF-8`},
		"longest value":        {attribute("note", strings.Repeat("é", 512)), ""},
		"long value":           {attribute("note", strings.Repeat("é", 513)), `"note" has 1026 bytes, and the limit is 1024`},
		"binary value":         {attribute("note", "\xff"), `"note" is not valid UTF-8`},
		"reserved prefix":      {attribute("googclient_schemaname", "v"), ""},
		"longest ordering key": {connector.Message{Data: data, OrderingKey: strings.Repeat("k", 1024)}, ""},
		"long ordering key":    {connector.Message{Data: data, OrderingKey: strings.Repeat("k", 1025)}, "1025 bytes, and the limit is 1024"},
		"binary ordering key":  {connector.Message{Data: data, OrderingKey: "\xff"}, "not valid UTF-8"},
		"largest":              {connector.Message{Data: make([]byte, largest)}, ""},
		"too large":            {connector.Message{Data: make([]byte, largest+1)}, "10000001 bytes, and the limit is 10000000"},
	} {
		t.Run(name, func(t *testing.T) {
			m := c.message
			size, err := Check(topic, &m)
			if c.want != "" {
				if err == nil || !strings.Contains(err.Error(), c.want) {
					t.Fatalf("got %v, want an error with %q", err, c.want)
				}
				return
			}
			want := proto.Size(&pubsubpb.PubsubMessage{Data: m.Data, Attributes: m.Attributes, OrderingKey: m.OrderingKey})
			if err != nil || size != want {
				t.Fatalf("got %d, %v; want %d", size, err, want)
			}
		})
	}
}
