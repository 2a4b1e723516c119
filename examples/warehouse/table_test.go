package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/beampubsub/beampubsub/internal/message/calls"
	"github.com/beampubsub/beampubsub/internal/testkit/postgres"
)

var nine = time.Date(2024, 5, 1, 9, 0, 0, 0, time.UTC)

// refusedStores break the check, hold a NUL, and are too long for an index even when compressed.
var refusedStores = []string{"", "nul\x00", incompressible()}

func incompressible() string {
	var text strings.Builder
	for range 400 {
		text.WriteString(rand.Text())
	}
	return text.String()
}

func openTable(t *testing.T, url string) *Table {
	table := &Table{URL: url}
	if err := table.Setup(t.Context()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { table.Close() })
	return table
}

func isPermanent(err error) bool {
	_, permanent := errors.AsType[*calls.PermanentError](err)
	return permanent
}

func TestTable(t *testing.T) {
	t.Parallel()
	url := postgres.New(t).URL()
	table := openTable(t, url+"&pool_max_conns=8")
	wantCents := func(t *testing.T, stores string, want int64) {
		t.Helper()
		var got int64
		err := table.pool.QueryRow(t.Context(), "SELECT sum(cents) FROM revenue WHERE store LIKE $1", stores).Scan(&got)
		if err != nil || got != want {
			t.Errorf("got %d cents and %v, want %d", got, err, want)
		}
	}

	t.Run("batches in opposite orders create it and write at once", func(t *testing.T) {
		const writers, stores, rounds = 8, 500, 5
		var group errgroup.Group
		for writer := range int64(writers) {
			group.Go(func() (err error) {
				for version := writer; version < writers*rounds && err == nil; version += writers {
					rows := make([]Row, stores)
					for i := range rows {
						rows[i] = Row{fmt.Sprint("store-", i), nine, "a", version, version}
					}
					if writer%2 == 0 {
						slices.Reverse(rows)
					}
					_, err = table.Call(t.Context(), rows)
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			t.Fatal(err)
		}
		wantCents(t, "store-%", stores*(writers*rounds-1))
	})

	t.Run("each part keeps its highest version", func(t *testing.T) {
		for _, rows := range [][]Row{
			{{"north", nine, "a", 1, 1}, {"north", nine, "a", 3, 300}, {"north", nine, "a", 2, 2}},
			{{"north", nine, "a", 2, 2}, {"north", nine, "b", 1, 40}},
		} {
			if _, err := table.Call(t.Context(), rows); err != nil {
				t.Fatal(err)
			}
		}
		wantCents(t, "north", 340)
	})

	t.Run("only a row's own fault is permanent", func(t *testing.T) {
		for _, store := range refusedStores {
			if _, err := table.Call(t.Context(), []Row{{store, nine, "a", 1, 1}}); !isPermanent(err) {
				t.Errorf("for the store %.20q, got %v", store, err)
			}
		}
		misconfigured := openTable(t, url+"&statement_timeout=soon")
		if _, err := misconfigured.Call(t.Context(), []Row{{"south", nine, "a", 1, 1}}); !hasState(err, dataException) || isPermanent(err) {
			t.Errorf("with a wrong setting, got %v", err)
		}
	})
}
