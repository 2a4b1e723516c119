// Package history keeps the record of a named job beside its checkpoints, so
// that the name leads to them after the cluster has forgotten the job.
//
// Each start of the job is a run, with a folder that only Flink writes to:
//
//	CHECKPOINTS/beampubsub/NAME/
//	  run-000002.json                     written before the job is submitted
//	  run-000002.unused                   it was seen to end before any checkpoint
//	  run-000002/JOB_ID/chk-N/            its checkpoints
//	  run-000002/savepoints/savepoint-X/  a stop that kept its state
//	  run-000002/drained/savepoint-X/     a drain
//
// So the place to resume from is found in Flink's own files, even if the last
// submitter died before it could note anything.
package history

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/beampubsub/beampubsub/connector"
)

const (
	format         = 1
	maxRecordBytes = 16 << 20

	// Each of Flink's checkpoints and savepoints has this file, which opens with
	// a mark, a version and the checkpoint's number.
	metadataFile        = "_metadata"
	metadataMark        = 0x4960672d
	metadataHeaderBytes = 16
)

var (
	// ErrUnsure marks the error of a job that may have state where its name does not lead.
	ErrUnsure = errors.New("it is not known where its state is")
	// ErrRecordGone marks the error of a folder from which someone has deleted a part.
	ErrRecordGone = errors.New("a run whose record is gone")
)

// A History is the record of one name.
type History struct {
	// Folder is the URL of all that is kept for the name.
	Folder string
	files  storage
}

// A Run is one start of the job. It is stored, so fields may only be added.
type Run struct {
	Format, Number int
	// Pool is the address of its workers, which are in the submitter if OwnPool is set.
	Pool    string
	OwnPool bool
	// Workers is the value of the constant [Workers] in the build that submitted
	// the run. Records from release a0ed2ce have zero.
	Workers int `json:",omitempty"`
	// Parallelism, ReadsOn and Resources are those of its settings that a later submitter compares.
	Parallelism int      `json:",omitempty"`
	ReadsOn     bool     `json:",omitempty"`
	Resources   []string `json:",omitempty"`
	// Layout and Types describe the state that its graph keeps.
	Layout, Types []string
	From          Origin
	// Adopted is the last checkpoint that a user gave by hand, in this run or an earlier one.
	Adopted string
}

// An Origin is what a run starts from.
type Origin struct {
	// Checkpoint is empty for a fresh start.
	Checkpoint string
	// Layout and Types are those of the graph that wrote the checkpoint, if known.
	Layout, Types []string
	// Exact says that the series has the steps of an exact job. No series from
	// release a0ed2ce has them.
	Exact bool `json:",omitempty"`
	// Series is the same for all runs from one fresh start to the next drain.
	Series string
}

// Workers is the version of what a submitted job asks of its workers. The
// workers of this build can serve no other version.
const Workers = 1

// At returns the origin of a run that goes on from one of r's checkpoints.
func (r *Run) At(checkpoint string) Origin {
	return Origin{Checkpoint: checkpoint, Layout: r.Layout, Types: r.Types, Exact: r.From.Exact, Series: r.From.Series}
}

// Afresh returns the origin of a new series.
func Afresh() Origin { return Origin{Series: strings.ToLower(rand.Text()[:12])} }

// namesFolder has a folder for each name.
func namesFolder(checkpoints string) string {
	return strings.TrimSuffix(checkpoints, "/") + "/beampubsub"
}

// Open returns the history of name under a cluster's checkpoint directory. It
// reaches Cloud Storage with the credentials of conn, if that names any.
func Open(ctx context.Context, checkpoints, name string, conn connector.Connection) (*History, error) {
	h := &History{Folder: namesFolder(checkpoints) + "/" + name}
	var err error
	h.files, err = openStorage(ctx, h.Folder, conn.CredentialsFile)
	return h, err
}

// Names returns the names with a record that start with prefix, which has no wildcard.
func Names(ctx context.Context, checkpoints, prefix string, conn connector.Connection) ([]string, error) {
	files, err := openStorage(ctx, namesFolder(checkpoints), conn.CredentialsFile)
	if err != nil {
		return nil, err
	}
	defer files.Close()
	names, err := files.glob(ctx, prefix+"*/run-*.json")
	for i, record := range names {
		names[i] = path.Dir(record)
	}
	return slices.Compact(names), err
}

// Close releases the storage's client.
func (h *History) Close() { _ = h.files.Close() } // Every write has been completed.

func (r *Run) name() string { return fmt.Sprintf("run-%06d", r.Number) }

// Checkpoints is where Flink must keep the run's checkpoints.
func (h *History) Checkpoints(r *Run) string { return h.Folder + "/" + r.name() }

// Savepoints is where Flink must write the savepoint of the run's stop.
func (h *History) Savepoints(r *Run, drain bool) string {
	if drain {
		return h.Checkpoints(r) + "/drained"
	}
	return h.Checkpoints(r) + "/savepoints"
}

func runNumber(name string) (number int) {
	_, _ = fmt.Sscanf(name, "run-%d", &number) // A file that is not ours counts as run 0.
	return number
}

// Last returns the latest run. Its Number is 0 if there has been none.
func (h *History) Last(ctx context.Context) (*Run, error) {
	records, err := h.files.glob(ctx, "run-*.json")
	if err != nil || len(records) == 0 {
		return new(Run), err
	}
	last := slices.MaxFunc(records, func(a, b string) int { return runNumber(a) - runNumber(b) })
	text, err := read(ctx, h.files, last, maxRecordBytes)
	if err != nil {
		return nil, err
	}
	r := new(Run)
	if err := json.Unmarshal(text, r); err != nil || r.Number != runNumber(last) {
		return nil, fmt.Errorf("%s/%s is damaged: restore it, or move the folder away and resume from its last checkpoint", h.Folder, last)
	}
	if r.Format != format {
		return nil, fmt.Errorf("%s/%s is in format %d: upgrade beampubsub to read it", h.Folder, last, r.Format)
	}
	return r, nil
}

// Add records a run that is about to be submitted. The caller holds the lock.
func (h *History) Add(ctx context.Context, r *Run) error {
	r.Format = format
	text, err := json.MarshalIndent(r, "", "\t")
	if err != nil {
		return err
	}
	return h.files.write(ctx, r.name()+".json", text)
}

// MarkUnused records that the run ended before its first checkpoint, and so acked nothing that it held.
func (h *History) MarkUnused(ctx context.Context, r *Run) error {
	return h.files.write(ctx, r.name()+".unused", nil)
}

// Arrived reports whether the run is known to have been on Flink.
func (h *History) Arrived(ctx context.Context, r *Run) bool {
	stored, _ := h.files.glob(ctx, r.name()+"/*/*/"+metadataFile) // [History.After] reports the same error later.
	unused, _ := h.files.glob(ctx, r.name()+".unused")
	return len(stored)+len(unused) > 0
}

// After returns what the run after last must start from. The job must have ended.
func (h *History) After(ctx context.Context, last *Run) (Origin, error) {
	stored, err := h.files.glob(ctx, "run-*/*/*/"+metadataFile)
	if err != nil {
		return Origin{}, err
	}
	var (
		latest  string
		highest uint64
	)
	for _, file := range stored {
		if runNumber(file) > last.Number {
			return Origin{}, fmt.Errorf("%s/%s belongs to %w: restore that, or move the folder away and resume from its last checkpoint", h.Folder, path.Dir(file), ErrRecordGone)
		}
		if runNumber(file) < last.Number {
			continue
		}
		header, err := read(ctx, h.files, file, metadataHeaderBytes)
		if err != nil {
			return Origin{}, err
		}
		if len(header) < metadataHeaderBytes || binary.BigEndian.Uint32(header) != metadataMark {
			return Origin{}, fmt.Errorf("%s/%s is damaged, so %w", h.Folder, file, ErrUnsure)
		}
		if number := binary.BigEndian.Uint64(header[8:]); number >= highest {
			latest, highest = h.Folder+"/"+path.Dir(file), number
		}
	}
	switch {
	case last.Number == 0, strings.HasPrefix(latest, h.Savepoints(last, true)+"/"):
		return Afresh(), nil
	case latest != "":
		return last.At(latest), nil
	}
	unused, err := h.files.glob(ctx, last.name()+".unused")
	if err != nil {
		return Origin{}, err
	}
	if d, onDisk := h.files.(disk); len(unused) > 0 || onDisk && d.neverCheckpointed(last.name()) {
		return last.From, nil
	}
	return Origin{}, fmt.Errorf("its last run left no checkpoint in %s, as after a flink stop, so %w", h.Checkpoints(last), ErrUnsure)
}

// Shared reports whether the cluster sees the same files as this process, which
// a path on disk does not promise. It writes an empty savepoint, calls dispose
// to have Flink delete it, and checks that it is gone.
func (h *History) Shared(ctx context.Context, dispose func(savepoint string) error) (bool, error) {
	if _, onDisk := h.files.(disk); !onDisk {
		return true, nil
	}
	const version, numberAndTwoCounts = 3, 8 + 4 + 4
	empty := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, metadataMark), version)
	probe := "probe-" + rand.Text()
	defer func() { _ = h.files.remove(ctx, probe) }() // A probe that stays is harmless.
	if err := h.files.write(ctx, probe+"/"+metadataFile, append(empty, make([]byte, numberAndTwoCounts)...)); err != nil {
		return false, err
	}
	if err := dispose(h.Folder + "/" + probe); err != nil {
		return false, err
	}
	left, err := h.files.glob(ctx, probe+"/"+metadataFile)
	return len(left) == 0, err
}
