package source_test

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window/trigger"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/batch"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// In these tests each message is one letter, and a row is the letters of its messages.

func init() {
	for _, fn := range []any{letterOf, oneKey, joinLetters, joinGroup, joinBoth, joinBatch} {
		beam.RegisterFunction(fn)
	}
	beam.RegisterType(reflect.TypeFor[numberFn]())
	beam.RegisterType(reflect.TypeFor[visitFn]())
}

func letterOf(m connector.Message) string         { return string(m.Data[:1]) }
func oneKey(letters string) (string, string)      { return "", letters }
func joinLetters(a, b string) string              { return a + b }
func joinBatch(_ string, letters []string) string { return strings.Join(letters, "") }

func joinGroup(_ string, next func(*string) bool) (all string) {
	for letters := ""; next(&letters); {
		all += letters
	}
	return all
}

func joinBoth(_ string, left, right func(*string) bool) string {
	return joinGroup("", left) + strings.ToUpper(joinGroup("", right))
}

// numberFn passes each letter on, with its number if Shows.
type numberFn struct {
	Shows bool
	Seen  state.Value[int]
}

func (fn *numberFn) ProcessElement(sp state.Provider, _, letter string) (string, error) {
	seen, _, err := fn.Seen.Read(sp)
	if fn.Shows {
		letter += strconv.Itoa(seen + 1)
	}
	if err == nil {
		err = fn.Seen.Write(sp, seen+1)
	}
	return letter, err
}

// visitFn joins letters until a second of event time has passed without one. The result has the time of the first.
type visitFn struct {
	Letters state.Value[string]
	Began   state.Value[int64]
	End     timers.EventTime
}

func (fn *visitFn) ProcessElement(at beam.EventTime, sp state.Provider, tp timers.Provider, _, letter string, _ func(string)) error {
	letters, _, _ := fn.Letters.Read(sp)
	began, _, _ := fn.Began.Read(sp)
	if letters == "" {
		began = int64(at)
	}
	fn.End.Set(tp, at.ToTime().Add(time.Second), timers.WithOutputTimestamp(time.UnixMilli(began)))
	_ = fn.Began.Write(sp, began)
	return fn.Letters.Write(sp, letters+letter)
}

func (fn *visitFn) OnTimer(sp state.Provider, _ timers.Provider, _ string, _ timers.Context, emit func(string)) error {
	letters, _, _ := fn.Letters.Read(sp)
	emit(letters)
	return fn.Letters.Write(sp, "")
}

// A tableJob is a job that publishes rows, and has a state folder that outlasts its runs.
type tableJob struct {
	*job
	rows []connector.Message
}

func newTable(t *testing.T, options ...pubsubtest.SubscriptionOption) *tableJob {
	tb := &tableJob{job: newJob(t, options...)}
	if err := tb.CreateSubscription("rows", "rows"); err != nil {
		t.Fatal(err)
	}
	pipelines.Configure(tb.scope, pipelines.StateDir(t.TempDir()), pipelines.KeepElementsFor(2*time.Second))
	return tb
}

func (tb *tableJob) letters(options ...source.Option) beam.PCollection {
	return beam.ParDo(tb.scope, letterOf, tb.read(slices.Concat(byAttribute, options)...))
}

func (tb *tableJob) keyed(windows *window.Fn, letters beam.PCollection, options ...beam.WindowIntoOption) beam.PCollection {
	return beam.ParDo(tb.scope, oneKey, beam.WindowInto(tb.scope, windows, letters, options...))
}

func (tb *tableJob) group(windows *window.Fn, letters beam.PCollection, options ...beam.WindowIntoOption) beam.PCollection {
	return beam.ParDo(tb.scope, joinGroup, beam.GroupByKey(tb.scope, tb.keyed(windows, letters, options...)))
}

func (tb *tableJob) combine(windows *window.Fn, letters beam.PCollection, options ...beam.WindowIntoOption) beam.PCollection {
	return beam.DropKey(tb.scope, beam.CombinePerKey(tb.scope, joinLetters, tb.keyed(windows, letters, options...)))
}

func (tb *tableJob) number(letters beam.PCollection, shows bool) beam.PCollection {
	return beam.ParDo(tb.scope, &numberFn{shows, state.MakeValueState[int]("seen")}, beam.ParDo(tb.scope, oneKey, letters))
}

func (tb *tableJob) visits(letters beam.PCollection) beam.PCollection {
	fn := &visitFn{state.MakeValueState[string]("letters"), state.MakeValueState[int64]("began"), timers.InEventTime("end")}
	return beam.ParDo(tb.scope, fn, beam.ParDo(tb.scope, oneKey, letters))
}

func (tb *tableJob) write(rows beam.PCollection) {
	sink.Write(tb.scope, tb.Topic("rows"), rows, sink.Connect(tb.Connection()))
}

func (tb *tableJob) send(letters string, at time.Time) {
	for _, letter := range letters {
		m := stamped(at)
		m.Data = []byte(string(letter))
		tb.Publish("orders", m)
	}
}

// written returns all the rows so far.
func (tb *tableJob) written() []connector.Message {
	tb.rows = append(tb.rows, tb.Drain("rows")...)
	return tb.rows
}

func (tb *tableJob) awaitRows(n int) {
	tb.t.Helper()
	tb.Eventually(fmt.Sprint(n, " rows are written"), func() bool { return tb.Stats("rows").Backlog+len(tb.rows) >= n })
}

// merged applies the rule for rows. It gives the sorted letters of each window, by its start.
func (tb *tableJob) merged() map[string]string {
	type part struct{ start, name string }
	parts := map[part]connector.Message{}
	version := func(m connector.Message) int {
		v, _ := strconv.Atoi(m.Attributes["window_version"])
		return v
	}
	for _, row := range tb.written() {
		if p := (part{row.Attributes["window_start"], row.Attributes["window_part"]}); version(row) > version(parts[p]) {
			parts[p] = row
		}
	}
	windows := map[string]string{}
	for p, row := range parts {
		windows[p.start] = string(slices.Sorted(slices.Values(append([]byte(windows[p.start]), row.Data...))))
	}
	return windows
}

func (tb *tableJob) want(windows map[time.Time]string) {
	tb.t.Helper()
	want := map[string]string{}
	for start, letters := range windows {
		want[strings.TrimPrefix(start.UTC().Format(time.RFC3339Nano), "0001-01-01T00:00:00Z")] = letters
	}
	if got := tb.merged(); !maps.Equal(got, want) {
		tb.t.Errorf("got %v, want %v, from %q", got, want, pubsubtest.Payloads(tb.rows))
	}
}

// startWithoutAcks returns a function that ends the run as a crash would, once no ack has arrived.
func (tb *tableJob) startWithoutAcks() (crash func()) {
	refusal := tb.Refuse(pubsubtest.Acknowledge, codes.Unavailable)
	ctx, cancel := context.WithCancel(tb.context())
	done := make(chan error, 1)
	go func() { done <- pipelines.Run(ctx, tb.pipeline, pipelines.ShutdownTimeout(time.Second)) }()
	return func() {
		tb.Eventually("an ack is refused", func() bool { return refusal.Hits() > 0 })
		cancel()
		if <-done == nil {
			tb.t.Error("the stop was clean, with acks unanswered")
		}
		refusal.Heal()
		tb.ExpireLeases()
	}
}

func (tb *tableJob) growthOf(counter func(*metrics.Source) float64) func() float64 {
	return growth(func() float64 { return counter(tb.metrics) })
}

func recognised(m *metrics.Source) float64  { return metrics.Value(m.Recognised) }
func closedEarly(m *metrics.Source) float64 { return metrics.Value(m.ClosedEarly) }

func TestALateMessageCountsInItsOwnWindow(t *testing.T) {
	type shape func(*tableJob, beam.PCollection) beam.PCollection
	const second = time.Second
	fixed := func(now, old time.Time) map[time.Time]string { return map[time.Time]string{now: "abc", old: "xy"} }
	earlyPanes := beam.Trigger(trigger.AfterEndOfWindow().EarlyFiring(trigger.AfterProcessingTime().PlusDelay(100 * time.Millisecond)))
	for name, c := range map[string]struct {
		shape shape
		want  func(now, old time.Time) map[time.Time]string
	}{
		"GroupByKey": {func(tb *tableJob, in beam.PCollection) beam.PCollection { return tb.group(seconds, in) }, fixed},
		"Combine, behind a shuffle": {func(tb *tableJob, in beam.PCollection) beam.PCollection {
			return tb.combine(seconds, beam.Reshuffle(tb.scope, in), beam.AllowedLateness(time.Minute))
		}, fixed},
		"panes that accumulate": {func(tb *tableJob, in beam.PCollection) beam.PCollection {
			return tb.combine(seconds, in, earlyPanes, beam.PanesAccumulate(), beam.AllowedLateness(second))
		}, fixed},
		"panes that discard": {func(tb *tableJob, in beam.PCollection) beam.PCollection { return tb.combine(seconds, in, earlyPanes) }, fixed},
		"a second grouping": {func(tb *tableJob, in beam.PCollection) beam.PCollection {
			return tb.group(seconds, tb.combine(window.NewFixedWindows(second/2), in))
		}, fixed},
		"state": {func(tb *tableJob, in beam.PCollection) beam.PCollection {
			return tb.group(seconds, tb.number(in, false))
		}, fixed},
		"timers": {func(tb *tableJob, in beam.PCollection) beam.PCollection { return tb.group(seconds, tb.visits(in)) }, nil},
		"batches in windows": {func(tb *tableJob, in beam.PCollection) beam.PCollection {
			batches := beam.ParDo(tb.scope, joinBatch, batch.GroupIntoBatches(tb.scope, batch.Params{BatchSize: 100}, tb.keyed(seconds, in)))
			return tb.group(seconds, batches)
		}, fixed},
		"CoGroupByKey": {func(tb *tableJob, in beam.PCollection) beam.PCollection {
			return beam.ParDo(tb.scope, joinBoth, beam.CoGroupByKey(tb.scope, tb.keyed(seconds, in), tb.keyed(seconds, in)))
		}, func(now, old time.Time) map[time.Time]string { return map[time.Time]string{now: "ABCabc", old: "XYxy"} }},
		"sliding windows": {func(tb *tableJob, in beam.PCollection) beam.PCollection {
			return tb.combine(window.NewSlidingWindows(second, 2*second), in)
		}, func(now, old time.Time) map[time.Time]string {
			return map[time.Time]string{now: "abc", now.Add(-second): "abc", old: "xy", old.Add(-second): "xy"}
		}},
		"and the global window after it": {func(tb *tableJob, in beam.PCollection) beam.PCollection {
			return beam.WindowInto(tb.scope, window.NewGlobalWindows(), tb.group(seconds, in))
		}, func(_, _ time.Time) map[time.Time]string { return map[time.Time]string{{}: "abcxy"} }},
	} {
		t.Run(name, func(t *testing.T) {
			tb := newTable(t)
			moved := tb.moved()
			tb.write(c.shape(tb, tb.letters()))
			now := time.Now().Truncate(second)
			old := now.Add(-time.Hour)
			tb.send("ab", now)
			stop := tb.start()
			tb.AwaitAcked(tb.sub)
			if c.want == nil { // Sent together, the late letters would be one visit.
				c.want = fixed
				tb.send("c", now)
				tb.AwaitAcked(tb.sub)
			} else {
				tb.send("c", now)
			}
			tb.send("xy", old)
			tb.AwaitAcked(tb.sub)
			stop()
			if tb.want(c.want(now, old)); moved() != 0 {
				t.Errorf("%v were moved", moved())
			}
		})
	}
}

func TestTheSinkReplacesARowsAttributesAndLeavesThoseOfAMessage(t *testing.T) {
	tb := newTable(t)
	at := time.Date(2024, 5, 1, 9, 0, 0, 0, time.UTC)
	m := stamped(at)
	m.Attributes["window_part"], m.Attributes["window_start"] = "theirs", "long ago"
	tb.Publish("orders", m)
	messages := tb.read(source.TimestampAttribute("ts"), source.StopAfter(1))
	grouped := beam.GroupByKey(tb.scope, beam.ParDo(tb.scope, keyByNothing, beam.WindowInto(tb.scope, minutes, messages)))
	rows := beam.ParDo(tb.scope, eachMessage, grouped)
	global := func(col beam.PCollection) beam.PCollection {
		return beam.WindowInto(tb.scope, window.NewGlobalWindows(), col)
	}
	tb.write(rows)
	tb.write(beam.Flatten(tb.scope, global(rows), messages))
	tb.mustRun()
	var got []string
	for _, row := range tb.written() {
		a := row.Attributes
		got = append(got, fmt.Sprint(a["window_start"], "/", a["window_end"], " ", a["window_part"] == "theirs", a["window_version"] != "", a["ts"] != ""))
	}
	if want := []string{"/ false true true", "2024-05-01T09:00:00Z/2024-05-01T09:01:00Z false true true", "long ago/ true false true"}; !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func eachMessage(_ string, next func(*connector.Message) bool, emit func(connector.Message)) {
	for m := (connector.Message{}); next(&m); {
		emit(m)
	}
}

func init() { beam.RegisterFunction(eachMessage) }

func TestAccumulatingPanesOfACombineHaveOnePartAndGrowingVersions(t *testing.T) {
	tb := newTable(t)
	panes := beam.Trigger(trigger.AfterEndOfWindow().EarlyFiring(trigger.AfterProcessingTime().PlusDelay(50 * time.Millisecond)))
	tb.write(tb.combine(window.NewFixedWindows(30*time.Minute), tb.letters(), panes, beam.PanesAccumulate()))
	at := time.Now().Add(9 * time.Minute)
	for i, letters := range []string{"ab", "cd"} {
		stop := tb.start()
		for j, letter := range letters {
			tb.send(string(letter), at)
			tb.Eventually("its pane is written", func() bool {
				return len(tb.merged()[at.Truncate(30*time.Minute).UTC().Format(time.RFC3339)]) == 2*i+j+1
			})
		}
		stop()
	}
	for _, row := range tb.rows {
		if row.Attributes["window_part"] != tb.rows[0].Attributes["window_part"] {
			t.Errorf("%s has another part: %v", row.Data, row.Attributes)
		}
	}
}

func TestAMessageThatIsWrittenIsNotCountedAgainButReachesTheReadsOwnWrites(t *testing.T) {
	tb := newTable(t)
	if err := tb.CreateSubscription("copies", "copies"); err != nil {
		t.Fatal(err)
	}
	skipped, letters := tb.growthOf(recognised), tb.letters()
	tb.write(tb.group(seconds, letters))
	sink.Write(tb.scope, tb.Topic("copies"), letters, sink.Connect(tb.Connection()))
	now := time.Now().Truncate(time.Second)
	tb.send("ab", now)
	tb.startWithoutAcks()()
	stop := tb.start()
	tb.AwaitAcked(tb.sub)
	stop()
	if tb.want(map[time.Time]string{now: "ab"}); len(tb.rows) != 1 || skipped() != 2 || tb.Stats("copies").Backlog != 4 {
		t.Errorf("%d rows, %v skipped, copies %+v", len(tb.rows), skipped(), tb.Stats("copies"))
	}
}

func TestWhatStateHasWrittenDoesNotComeAgainInAnotherForm(t *testing.T) {
	for name, c := range map[string]struct {
		shape func(*tableJob, beam.PCollection) beam.PCollection
		want  []string
	}{
		"timers":    {(*tableJob).visits, []string{"abcdefgh"}},
		"no timers": {func(tb *tableJob, in beam.PCollection) beam.PCollection { return tb.number(in, true) }, []string{"a1", "b2", "c3", "d4", "e5", "f6", "g7", "h8"}},
	} {
		t.Run(name, func(t *testing.T) {
			tb := newTable(t)
			tb.write(c.shape(tb, tb.letters()))
			now := time.Now()
			for i, letter := range "abcdefgh" {
				tb.send(string(letter), now.Add(time.Duration(i)*900*time.Millisecond))
			}
			// When the first is acked, all are written, and the last is far from its ack.
			keep := pipelines.KeepElementsFor(8 * time.Second)
			stop := tb.start(keep)
			tb.Eventually("one is acked", func() bool { return tb.Stats(tb.sub).Acked > 0 })
			if stop(); tb.Stats(tb.sub).Backlog == 0 {
				t.Fatal("nothing is left to come again")
			}
			stop = tb.start(keep)
			tb.AwaitAcked(tb.sub)
			stop()
			if got := slices.Sorted(slices.Values(pubsubtest.Payloads(tb.written()))); !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestAReadThatHasItsShareStillWaitsForTheMessagesOfWrittenRows(t *testing.T) {
	tb := newTable(t, pubsubtest.RetryPolicy(3*time.Second, 3*time.Second))
	halves := window.NewSlidingWindows(time.Second, 20*time.Second)
	now := time.Now().Truncate(time.Second)
	dir := pipelines.StateDir(t.TempDir())
	tb.write(tb.combine(halves, tb.letters()))
	tb.send("ab", now)
	stop := tb.start(dir)
	tb.awaitRows(1)
	stop()

	tb.pipeline, tb.scope = beam.NewPipelineWithRoot()
	tb.write(tb.combine(halves, tb.letters(source.StopAfter(1))))
	tb.send("xyz", now.Add(time.Minute))
	tb.mustRun(dir)
	if stats := tb.Stats(tb.sub); stats.Acked != 3 || stats.Backlog != 2 {
		t.Errorf("want the two that were listed and one more, got %+v", stats)
	}
	for start, letters := range tb.merged() {
		if letters != "ab" && len(letters) != 1 {
			t.Errorf("%s has %q", start, letters)
		}
	}
}

func TestABacklogPausesForItsWindowsAndOnlyAFullOneClosesEarly(t *testing.T) {
	const messages = 4000
	for name, c := range map[string]struct {
		size, ago time.Duration
		early     bool
	}{
		"short windows":          {time.Second, 24 * time.Hour, false},
		"one long window":        {30 * time.Minute, 24 * time.Hour, true},
		"and it is not yet over": {30 * time.Minute, -5 * time.Minute, true},
	} {
		t.Run(name, func(t *testing.T) {
			tb := newTable(t)
			early, want := tb.growthOf(closedEarly), map[time.Time]string{}
			start, backlog := time.Now().Add(-c.ago), make([]connector.Message, messages)
			for i := range backlog {
				at := start.Add(time.Duration(i) * 20 * time.Millisecond)
				backlog[i], want[at.Truncate(c.size)] = stamped(at), want[at.Truncate(c.size)]+"x"
			}
			tb.PublishAt("orders", start, backlog...)
			tb.write(tb.group(window.NewFixedWindows(c.size), tb.letters(source.WindowMemory(1000, 0), source.FlowControl(300, 0), source.Streams(1), source.StopAfter(messages))))
			done, most := make(chan error, 1), 0
			go func() { done <- tb.run() }()
			tb.Eventually("all are acked", func() bool {
				stats := tb.Stats(tb.sub)
				most = max(most, stats.Outstanding)
				return stats.Acked == messages
			})
			if err := <-done; err != nil {
				t.Fatal(err)
			}
			if tb.want(want); most > 2000 || early() > 0 != c.early || !c.early && len(tb.rows) != len(want) {
				t.Errorf("%d were held at once, %v closes were early, and %d windows have %d rows", most, early(), len(want), len(tb.rows))
			}
		})
	}
}

func TestAnUnusableTimestampBeforeAGroupingIsSetAside(t *testing.T) {
	tb := newTable(t)
	if err := tb.CreateSubscription("dead", "dead"); err != nil {
		t.Fatal(err)
	}
	published := time.Date(2024, 5, 1, 9, 0, 0, 0, time.UTC)
	tb.PublishAt("orders", published, connector.Message{Data: []byte("u"), Attributes: map[string]string{"ts": "soon"}}, connector.Message{Data: []byte("m")})
	tb.write(tb.group(minutes, tb.letters(source.DeadLetterTopic(tb.Topic("dead")), source.StopAfter(1))))
	tb.mustRun()
	tb.want(map[time.Time]string{published: "m"})
	letter, err := sink.DecodeDeadLetter(tb.Await("dead", 1)[0])
	if tb.wantAllAckedOnce(2); err != nil || string(letter.Message.Data) != "u" || !strings.Contains(letter.Detail, `"soon"`) {
		t.Errorf("got %+v, %v", letter, err)
	}
}

func TestAStopFiresWindowsBeforeTheirMessagesLastAttempt(t *testing.T) {
	tb := newTable(t)
	if err := tb.CreateTopic("dead"); err != nil {
		t.Fatal(err)
	}
	_ = tb.DeleteSubscription(tb.sub)
	if err := tb.CreateSubscription("orders", tb.sub, pubsubtest.DeadLetterPolicy("dead", 5)); err != nil {
		t.Fatal(err)
	}
	at := time.Now().Add(9 * time.Minute)
	tb.write(tb.group(minutes, tb.letters()))
	tb.send("ab", at)
	for deploy := 1; deploy <= 4; deploy++ {
		stop := tb.start()
		tb.awaitEmitted(2)
		if stop(); (tb.Stats(tb.sub).Acked == 2) != (deploy == 4) {
			t.Fatalf("after stop %d: %+v", deploy, tb.Stats(tb.sub))
		}
	}
	tb.want(map[time.Time]string{at.Truncate(time.Minute): "ab"})
}

func TestBatchesBeforeAGroupingLoseNothingThroughRestarts(t *testing.T) {
	tb := newTable(t)
	params := batch.Params{BatchSize: 3, MaxBufferingDuration: time.Second}
	batches := beam.ParDo(tb.scope, joinBatch, batch.GroupIntoBatches(tb.scope, params, beam.ParDo(tb.scope, oneKey, tb.letters())))
	tb.write(tb.combine(seconds, batches))
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	pace := time.NewTicker(250 * time.Millisecond)
	defer pace.Stop()
	stop := tb.start()
	for i, letter := range letters {
		<-pace.C
		if tb.send(string(letter), time.Now()); i%17 == 16 {
			stop()
			stop = tb.start()
		}
	}
	tb.AwaitAcked(tb.sub)
	stop()
	if got := string(slices.Sorted(slices.Values([]byte(strings.Join(slices.Collect(maps.Values(tb.merged())), ""))))); got != letters {
		t.Errorf("got %s", got)
	}
}

// lastFn puts each bundle's last row out as the bundle ends, where it has no window.
type lastFn struct{ last []string }

func (fn *lastFn) ProcessElement(row string, _ func(string)) { fn.last = []string{row} }

func (fn *lastFn) FinishBundle(emit func(string)) {
	for _, row := range fn.last {
		emit(row)
	}
	fn.last = nil
}

func init() { beam.RegisterType(reflect.TypeFor[lastFn]()) }

func TestWhatABundlesEndPutsOutIsNotPassedOffAsARow(t *testing.T) {
	tb := newTable(t)
	tb.send("a", time.Now())
	tb.write(beam.ParDo(tb.scope, &lastFn{}, beam.WindowInto(tb.scope, window.NewGlobalWindows(), tb.group(seconds, tb.letters(source.StopAfter(1))))))
	if tb.mustRun(); len(tb.written()) != 1 || len(tb.rows[0].Attributes) != 0 {
		t.Errorf("got %+v", tb.rows)
	}
}

func TestKeepLateTimestampsDropsNoPunctualMessageAfterWindowsWereClosedEarly(t *testing.T) {
	tb := newTable(t)
	ahead, now := time.Now().Add(5*time.Minute), time.Now()
	tb.write(tb.group(minutes, tb.letters(source.KeepLateTimestamps(), source.StopWhenIdle(time.Second))))
	tb.send("ab", ahead)
	refusal := tb.Refuse(pubsubtest.Publish, codes.PermissionDenied, pubsubtest.On("rows"), pubsubtest.Holding(func(connector.Message) bool { return true }))
	wantError(t, tb.run(), "rows")
	refusal.Heal()
	tb.send("x", now.Add(time.Minute))
	tb.mustRun()
	tb.want(map[time.Time]string{ahead.Truncate(time.Minute): "ab", now.Add(time.Minute).Truncate(time.Minute): "x"})
}
