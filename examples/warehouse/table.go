package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/beampubsub/beampubsub/connector/process"
)

// Row is one part of a store's minute. Its JSON has the names of the table's columns.
type Row struct {
	Store   string    `json:"store"`
	Minute  time.Time `json:"minute"`
	Part    string    `json:"part"`
	Version int64     `json:"version"`
	Cents   int64     `json:"cents"`
}

// The statements run as one transaction. IF NOT EXISTS is not safe for several at
// once, hence the lock. The check also keeps out a key that the index could not hold.
const schema = `
SELECT pg_advisory_xact_lock(hashtext('revenue_parts'));
CREATE TABLE IF NOT EXISTS revenue_parts (
	store   text CHECK (length(store) BETWEEN 1 AND 100),
	minute  timestamptz,
	part    text,
	version bigint NOT NULL,
	cents   bigint NOT NULL,
	PRIMARY KEY (store, minute, part)
);
CREATE OR REPLACE VIEW revenue AS
	SELECT store, minute, sum(cents) AS cents FROM revenue_parts GROUP BY store, minute`

// A statement may change a row only once, so DISTINCT ON picks the batch's highest
// version. ORDER BY also makes all batches lock rows in one order, so none can deadlock.
const upsert = `
INSERT INTO revenue_parts
SELECT DISTINCT ON (store, minute, part) * FROM json_populate_recordset(NULL::revenue_parts, $1)
ORDER BY store, minute, part, version DESC
ON CONFLICT (store, minute, part) DO UPDATE SET version = excluded.version, cents = excluded.cents
WHERE excluded.version > revenue_parts.version`

// The SQLSTATE codes and classes that Call tells apart.
const (
	undefinedTable      = "42P01"
	dataException       = "22" // such as a NUL in a text
	constraintViolation = "23"
)

// Table writes rows. Its exported fields travel to each worker, which sets it up once.
type Table struct {
	URL  string
	pool *pgxpool.Pool
}

// Setup does not connect, so the job can start while the database is down.
func (t *Table) Setup(ctx context.Context) (err error) {
	t.pool, err = pgxpool.New(context.WithoutCancel(ctx), t.URL)
	return err
}

// Close ends the connections.
func (t *Table) Close() error {
	t.pool.Close()
	return nil
}

// Call writes all of the rows or none, and creates the table if it is missing. It
// marks the errors that are a row's own fault. Any other is retried.
func (t *Table) Call(ctx context.Context, rows []Row) ([]Row, error) {
	// Apart from the upsert, since a wrong setting in the URL is a data exception too.
	conn, err := t.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()

	_, err = conn.Exec(ctx, upsert, rows)
	if hasState(err, undefinedTable) {
		if _, err := conn.Exec(ctx, schema); err != nil {
			return nil, fmt.Errorf("create the table: %w", err)
		}
		_, err = conn.Exec(ctx, upsert, rows)
	}
	if hasState(err, dataException) || hasState(err, constraintViolation) {
		return nil, process.Permanent(err)
	}
	return nil, err
}

func hasState(err error, prefix string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && strings.HasPrefix(refusal.Code, prefix)
}
