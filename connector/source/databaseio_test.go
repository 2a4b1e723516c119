package source_test

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/io/databaseio"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/source"
)

func init() {
	sql.Register("memory", &databases)
	beam.RegisterType(reflect.TypeFor[textRow]())
	register.Function1x1(toTextRow)
}

type textRow struct{ Text string }

func toTextRow(m connector.Message) textRow { return textRow{string(m.Data)} }

// databases is a database/sql driver. It has a table for each data source name.
var databases tableDriver

type tableDriver struct{ tables sync.Map }

func (d *tableDriver) Open(name string) (driver.Conn, error) {
	found, _ := d.tables.Load(name)
	return found.(fakeTable), nil
}

// fakeTable has one column, "text", and is a function that inserts into it. It is
// its own connection, its own statement, and the empty result of every query.
type fakeTable func(texts []driver.Value) error

func (t fakeTable) Prepare(string) (driver.Stmt, error)       { return t, nil }
func (t fakeTable) Query([]driver.Value) (driver.Rows, error) { return t, nil }
func (fakeTable) Begin() (driver.Tx, error)                   { return nil, errors.ErrUnsupported }
func (fakeTable) NumInput() int                               { return -1 }
func (fakeTable) Columns() []string                           { return []string{"text"} }
func (fakeTable) Next([]driver.Value) error                   { return io.EOF }
func (fakeTable) Close() error                                { return nil }

func (t fakeTable) Exec(texts []driver.Value) (driver.Result, error) {
	return driver.RowsAffected(len(texts)), t(texts)
}

func (j *job) insertInto(t fakeTable, messages beam.PCollection) {
	databases.tables.Store(j.sub, t)
	databaseio.Write(j.scope, "memory", j.sub, "texts", nil, beam.ParDo(j.scope, toTextRow, messages))
}

// Beam's writer is a ParDo with no output, directly on a GroupByKey.
func TestDatabaseRowsAreAckedOnlyOnceInserted(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(3)...)
	j.insertInto(func([]driver.Value) error {
		// A slow insert gives a wrong ack the time to arrive.
		j.Eventually("the leases are kept or ended", func() bool { s := j.Stats(j.sub); return s.Extended > 3 || s.Acked > 0 })
		return errors.New("the database is away")
	}, beam.WindowInto(j.scope, minutes, j.read(source.StopAfter(3))))
	wantError(t, j.run(), "the database is away")
	if stats := j.Stats(j.sub); stats.Acked != 0 {
		t.Fatalf("nothing was inserted: %+v", stats)
	}

	var inserted []string
	j.pipeline, j.scope = beam.NewPipelineWithRoot()
	j.insertInto(func(texts []driver.Value) error {
		j.mu.Lock()
		defer j.mu.Unlock()
		for _, text := range texts {
			inserted = append(inserted, text.(string))
		}
		return nil
	}, beam.WindowInto(j.scope, minutes, j.read(source.StopAfter(3))))
	j.mustRun()
	j.AwaitAcked(j.sub)
	j.mu.Lock()
	defer j.mu.Unlock()
	if slices.Sort(inserted); !slices.Equal(inserted, []string{"0", "1", "2"}) {
		t.Errorf("all were acked, and %q inserted", inserted)
	}
}

func TestADatabaseWriteWithoutWindowsIsToldToAddThem(t *testing.T) {
	j := newJob(t)
	j.insertInto(nil, j.read())
	wantError(t, j.run(), "memory.Write", "beam.WindowInto with fixed windows")
}
