package job

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/beampubsub/beampubsub/connector"
)

// How the step Insert batches. The first two are process.MapBatch's defaults.
const (
	BatchSize   = 500
	BatchWait   = 50 * time.Millisecond
	Connections = 4
)

// Schema is the table of the step Insert.
const Schema = `CREATE TABLE messages (id text PRIMARY KEY, region text NOT NULL, data bytea NOT NULL)`

const insert = `INSERT INTO messages SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[]) ON CONFLICT DO NOTHING`

// Table is the step Insert. Every contender writes through it.
type Table struct {
	URL  string
	pool *pgxpool.Pool
}

// Setup makes the pool.
func (t *Table) Setup(ctx context.Context) error {
	config, err := pgxpool.ParseConfig(t.URL)
	if err != nil {
		return err
	}
	config.MaxConns = Connections
	t.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	return err
}

// Close ends the connections.
func (t *Table) Close() error {
	t.pool.Close()
	return nil
}

// Call commits a row for each message, and has no results.
func (t *Table) Call(ctx context.Context, messages []connector.Message) ([]connector.Message, error) {
	ids, regions, data := make([]string, len(messages)), make([]string, len(messages)), make([][]byte, len(messages))
	for i, m := range messages {
		ids[i], regions[i], data[i] = m.ID, m.Attributes[KeyAttribute], m.Data
	}
	_, err := t.pool.Exec(ctx, insert, ids, regions, data)
	return nil, err
}
