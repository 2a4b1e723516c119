package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/internal/testkit/postgres"
)

// startDatabase starts a PostgreSQL that has the empty table.
func startDatabase(ctx context.Context) (*postgres.Server, error) {
	database, err := postgres.Launch()
	if err != nil {
		return nil, fmt.Errorf("%w; or leave it out with -scenarios", err)
	}
	conn, err := pgx.Connect(ctx, database.URL())
	if err == nil {
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, job.Schema)
	}
	if err != nil {
		database.Close()
		return nil, err
	}
	return database, nil
}

// verifyTable fails unless the table has an exact copy of each message, and nothing else.
func (s *server) verifyTable(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, s.Database)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	type content struct{ region, data string }
	var (
		region       string
		data         []byte
		count, total int
		copies       = map[content]int{}
	)
	rows, _ := conn.Query(ctx, "SELECT region, data, count(*) FROM messages GROUP BY region, data") // The rows have its error.
	_, err = pgx.ForEachRow(rows, []any{&region, &data, &count}, func() error {
		copies[content{region, string(data)}] = count
		total += count
		return nil
	})
	if err != nil {
		return err
	}
	for i, m := range s.templates {
		if got, want := copies[content{m.Attributes[job.KeyAttribute], string(m.Data)}], s.total()/len(s.templates); got != want {
			return fmt.Errorf("the table has %d exact copies of message %d, and the input had %d", got, i, want)
		}
	}
	return wantPublished(total, s.total())
}
