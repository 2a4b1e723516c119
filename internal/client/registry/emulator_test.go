package registry_test

import (
	"context"
	"flag"
	"fmt"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/registry"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

var schemaCount = flag.Int("schemas", 30, "how many seeded schemas Google's emulator judges")

var sameValues = cmp.Options{
	cmpopts.EquateEmpty(),
	cmp.Comparer(func(a, b *big.Rat) bool { return a == b || a != nil && b != nil && a.Cmp(b) == 0 }),
}

// Google's emulator validates with Apache's Java library, so it judges our Avro
// independently.
func TestGooglesEmulatorAcceptsAllThatWeWrite(t *testing.T) {
	t.Parallel()
	var shapes []shape
	for seed := range uint64(*schemaCount) {
		shapes = append(shapes, (&generator{Rand: rand.New(rand.NewPCG(seed, 1))}).record(3))
	}
	options, topics := []pubsubtest.Option{pubsubtest.Emulator()}, map[string]shape{}
	for i, s := range shapes {
		for name, encoding := range map[string]pubsubtest.Encoding{"binary": pubsubtest.Binary, "json": pubsubtest.JSON} {
			topic := fmt.Sprintf("%s-%d", name, i)
			topics[topic] = s
			options = append(options, pubsubtest.AvroTopic(topic, encoding, s.avro, topic))
		}
	}
	kit := pubsubtest.New(t, options...)
	client := open(t, kit)
	for i := range shapes {
		for _, topic := range []string{fmt.Sprint("binary-", i), fmt.Sprint("json-", i)} {
			if err := writeAndRead(t.Context(), kit, client, topic, topics[topic]); err != nil {
				t.Errorf("%s: %v\nthe schema: %s", topic, err, topics[topic].avro)
			}
		}
	}
	if kit.Send(t.Context(), "json-0", pubsubtest.Text(`{}`)...) == nil || kit.Send(t.Context(), "binary-0", pubsubtest.Text("\xff")...) == nil {
		t.Error("the emulator takes anything, so it has judged nothing")
	}
}

// writeAndRead publishes values from a struct, and again from their plain JSON.
func writeAndRead(ctx context.Context, kit *pubsubtest.Kit, client *registry.Client, topic string, s shape) error {
	wanted, err := (&registry.Writing{Client: client, Topic: kit.Topic(topic)}).Wanted(ctx)
	if err != nil || wanted.Unknown != nil {
		return fmt.Errorf("%+v, %w", wanted, err)
	}
	var (
		values   []any
		messages []connector.Message
	)
	for i := range 10 {
		value := s.value().Interface()
		data, err := wanted.Encoder(s.typ).Encode(value, wanted.Encoding)
		var plain, again []byte
		if err == nil {
			plain, err = wanted.AppendJSON(nil, data, wanted.Encoding)
		}
		if err == nil {
			again, err = wanted.FromJSON(plain, wanted.Encoding)
		}
		if err != nil {
			return fmt.Errorf("%+v, or %s: %w", value, plain, err)
		}
		values = append(values, value)
		messages = append(messages, connector.Message{Data: data, Attributes: map[string]string{"value": strconv.Itoa(i)}},
			connector.Message{Data: again, Attributes: map[string]string{"from": "plain JSON"}})
	}
	if err := kit.Send(ctx, topic, messages...); err != nil {
		return err
	}
	reading := readingBy(client)
	for _, m := range kit.Await(topic, len(messages)) {
		got := reflect.New(s.typ)
		if err := reading.Decode(ctx, &m, s.typ, got.Interface()); err != nil {
			return fmt.Errorf("%q: %w", m.Data, err)
		}
		// Plain JSON does not keep a union's branch: the double 3 is the long 3.
		if i, err := strconv.Atoi(m.Attributes["value"]); err == nil {
			if diff := cmp.Diff(values[i], got.Elem().Interface(), sameValues); diff != "" {
				return fmt.Errorf("%q reads back as another value: %s", m.Data, diff)
			}
		}
	}
	return nil
}
