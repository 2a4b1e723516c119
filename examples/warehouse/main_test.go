package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/postgres"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// jobVariable makes the test binary the example, so that a test can kill it.
const jobVariable = "WAREHOUSE_TEST_JOB"

func TestMain(m *testing.M) {
	if os.Getenv(jobVariable) != "" {
		main()
		return
	}
	m.Run()
}

const subscription = "orders-warehouse"

// cell is a store in a minute, which starts at a Unix second.
type cell struct {
	Store  string
	Minute int64
}

// shop publishes orders, and knows the true totals.
type shop struct {
	*pubsubtest.Kit
	t                 *testing.T
	database          *postgres.Server
	pool              *pgxpool.Pool
	orders            int
	accepted, refused map[cell]int64
}

func newShop(t *testing.T) *shop {
	database := postgres.New(t)
	return &shop{
		Kit: pubsubtest.New(t, pubsubtest.Topic("orders", subscription), pubsubtest.Topic("dead", "dead-sub")),
		t:   t, database: database, pool: openTable(t, database.URL()).pool,
		accepted: map[cell]int64{}, refused: map[cell]int64{},
	}
}

func (s *shop) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *shop) startJob() *testbinary.Process {
	cmd := exec.Command(os.Args[0], "--project", pubsubtest.Project, "--database", s.database.URL())
	cmd.Env = []string{jobVariable + "=1", "PUBSUB_EMULATOR_HOST=" + s.Addr()}
	return testbinary.StartCommand(s.t, cmd)
}

// sell publishes two orders for each of 200 good stores and of the refused ones, in each
// of the given minutes past nine.
func (s *shop) sell(minutes ...int) {
	stores := slices.Clone(refusedStores)
	for i := range 200 {
		stores = append(stores, fmt.Sprint("store-", i))
	}
	var messages []connector.Message
	for _, minute := range minutes {
		for _, store := range slices.Repeat(stores, 2) {
			s.orders++
			order, at := Order{store, int64(s.orders)}, nine.Add(time.Duration(60*minute+s.orders%60)*time.Second)
			data, err := json.Marshal(order)
			s.must(err)
			messages = append(messages, connector.Message{Data: data, Attributes: map[string]string{"time": at.Format(time.RFC3339)}})
			totals := s.accepted
			if slices.Contains(refusedStores, store) {
				totals = s.refused
			}
			totals[cell{store, at.Truncate(time.Minute).Unix()}] += order.Cents
		}
	}
	s.Publish("orders", messages...)
}

// revenue reads the view. It is empty while that cannot be read.
func (s *shop) revenue() map[cell]int64 {
	var row Row
	totals := map[cell]int64{}
	rows, _ := s.pool.Query(s.t.Context(), "SELECT store, minute, cents FROM revenue")
	_, _ = pgx.ForEachRow(rows, []any{&row.Store, &row.Minute, &row.Cents}, func() error {
		totals[cell{row.Store, row.Minute.Unix()}] = row.Cents
		return nil
	})
	return totals
}

func (s *shop) awaitTrueTable(when string) {
	s.t.Helper()
	s.Eventually("the true table "+when, func() bool { return maps.Equal(s.revenue(), s.accepted) })
}

// crashDatabaseInAWrite holds the job's next write with a lock, and then restarts the database.
func (s *shop) crashDatabaseInAWrite(cause func()) {
	ctx := s.t.Context()
	holder, err := pgx.Connect(ctx, s.database.URL())
	s.must(err)
	defer holder.Close(ctx)
	_, err = holder.Exec(ctx, "BEGIN; LOCK revenue_parts IN SHARE MODE")
	s.must(err)
	cause()
	s.Eventually("a write to wait for the lock", func() (waits bool) {
		s.must(holder.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)").Scan(&waits))
		return waits
	})
	s.database.Stop()
	s.must(s.database.Start())
}

// deadLetters returns the totals of the dead-lettered rows, by the rule for rows, and all other letters.
func (s *shop) deadLetters() (totals map[cell]int64, others []string) {
	type part struct {
		cell
		name string
	}
	kept := map[part]Row{}
	for _, letter := range s.Drain("dead-sub") {
		var row Row
		if _, data, _ := bytes.Cut(letter.Data, []byte("\n")); json.Unmarshal(data, &row) != nil {
			others = append(others, string(data))
		} else if p := (part{cell{row.Store, row.Minute.Unix()}, row.Part}); row.Version >= kept[p].Version {
			kept[p] = row
		}
	}
	totals = map[cell]int64{}
	for p, row := range kept {
		totals[p.cell] += row.Cents
	}
	return totals, slices.Compact(others)
}

func TestTheTableIsTrueAfterKillsARestartLateOrdersAndRefusedRows(t *testing.T) {
	t.Parallel()
	s := newShop(t)

	// The job starts without its database. Its dead letters hang, so it cannot note
	// its rows as written, and the next run writes them again.
	s.database.Stop()
	letters := s.Hang(pubsubtest.Publish, pubsubtest.Holding(func(connector.Message) bool { return true }))
	s.sell(0, 1, 2)
	job := s.startJob()
	job.AwaitStderr("connection refused")
	s.must(s.database.Start())
	s.Eventually("some rows, and a dead letter", func() bool { return letters.Hits() > 0 && len(s.revenue()) > 0 })
	job.Kill()
	letters.Heal()
	s.ExpireLeases()
	s.sell(2, 3)
	job = s.startJob()
	s.awaitTrueTable("after a kill between a commit and its note")
	s.AwaitAcked(subscription)

	s.crashDatabaseInAWrite(func() { s.sell(0, 3) })
	s.awaitTrueTable("after late orders, and a crash of the database")
	s.AwaitAcked(subscription)

	// This kill finds orders that are written but not acked, and others that are only read.
	acks := s.Hang(pubsubtest.Acknowledge)
	s.sell(1, 4)
	s.Eventually("an ack", func() bool { return acks.Hits() > 0 })
	s.sell(0, 5)
	s.Eventually("every order to be read", func() bool { stats := s.Stats(subscription); return stats.Outstanding == stats.Backlog })
	job.Kill()
	acks.Heal()
	s.ExpireLeases()
	s.Publish("orders", connector.Message{Data: []byte("not JSON"), Attributes: map[string]string{"time": nine.Format(time.RFC3339)}})
	job = s.startJob()
	s.AwaitAcked(subscription)

	job.Signal(os.Interrupt)
	if result := job.Wait(time.Minute); result.Status != 0 {
		t.Errorf("the stop was not clean: %v", result)
	}
	if diff := cmp.Diff(s.accepted, s.revenue()); diff != "" {
		t.Errorf("the table (-true +got):\n%.2000s", diff)
	}
	refused, others := s.deadLetters()
	if diff := cmp.Diff(s.refused, refused); diff != "" || !slices.Equal(others, []string{"not JSON"}) {
		t.Errorf("the dead letters are %q, and these rows (-refused +got):\n%.2000s", others, diff)
	}
}
