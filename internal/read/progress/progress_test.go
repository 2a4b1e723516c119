package progress

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
)

var plan = Plan{Digest: "windows", Joins: []int{0}}

func key(n int) Key { return KeyOf(7, strconv.Itoa(n), time.UnixMilli(int64(n))) }

// inWindows is the entry of a message whose rows are released from first to due.
func inWindows(first, due mtime.Time) Entry { return Entry{Taken: 5, First: first, Due: due} }

func start(folder string) (*Record, *Read) {
	r := New(plan)
	r.Open(folder)
	r.BeginRun()
	return r, r.Read(0)
}

// logged returns what is logged from now on. A test that calls it is not parallel.
func logged(t *testing.T) *bytes.Buffer {
	before, log := slog.Default(), new(bytes.Buffer)
	t.Cleanup(func() { slog.SetDefault(before) })
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	return log
}

// crash leaves a record in which message 1 is written, 2 is in the written row of 10 and
// the unmarked one of 20, and 3 is in an open window. It returns the run that names those rows.
func crash(t *testing.T, folder string) (part string) {
	r, read := start(folder)
	t.Cleanup(func() { _ = r.file.close() })
	read.EndTurn(0, 0)
	read.Note(key(1), inWindows(10, 10))
	read.Note(key(2), inWindows(10, 20))
	read.Note(key(3), inWindows(30, 30))
	read.EndTurn(time.Second, 40*time.Second)
	r.Part(0, 10, false)
	read.Advance(10, nil)
	return r.Part(0, 20, false)
}

func wantStates(t *testing.T, read *Read, want ...State) {
	t.Helper()
	for i, state := range want {
		if _, got := read.Look(key(i + 1)); got != state {
			t.Errorf("message %d has state %d, want %d", i+1, got, state)
		}
	}
}

func TestARestartUsesAPartAgainOnlyWithAllItsMessages(t *testing.T) {
	for name, c := range map[string]struct {
		returning []int
		samePart  bool
	}{"all": {[]int{2, 3}, true}, "all of its own": {[]int{2}, true}, "not its own": {[]int{3}, false}} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			earlier := crash(t, folder)
			r, read := start(folder)
			defer r.Close(false)
			wantStates(t, read, Written, Replay, Replay, Unknown)
			missing := read.Missing()
			if missing.Messages != 2 || missing.Needed != 1 || missing.Lease != 40*time.Second || missing.Died.IsZero() || read.Floor() != 21 || read.WrittenEarlier() != 10 {
				t.Errorf("got %+v, floor %d, mark %d", missing, read.Floor(), read.WrittenEarlier())
			}
			for _, n := range c.returning {
				e, _ := read.Look(key(n))
				read.Note(key(n), e)
			}
			read.EndTurn(0, 0)
			read.EndWait()
			if got := r.Part(0, 20, false); (got == earlier) != c.samePart || r.Part(0, 30, false) == earlier {
				t.Errorf("the earlier part is %s, and those of 20 and 30 are %s and %s", earlier, got, r.Part(0, 30, false))
			}
		})
	}
}

func TestTheMarkNeverVouchesForAMessageThatDidNotComeBack(t *testing.T) {
	folder := t.TempDir()
	crash(t, folder)
	r, read := start(folder)
	read.EndWait()
	read.Advance(100, nil)
	_ = r.Close(false)
	r, read = start(folder)
	defer r.Close(false)
	wantStates(t, read, Written, Unknown, Unknown)
}

func TestARunThatRepeatsNoRowStartsAfreshWithAHigherEpoch(t *testing.T) {
	folder := t.TempDir()
	r, read := start(folder)
	read.Note(key(1), inWindows(10, 10))
	read.Note(key(2), inWindows(30, 30))
	read.EndTurn(0, time.Minute)
	read.Advance(mtime.Time(20), nil)
	read.Confirm(30, false)
	_ = r.Close(true)
	next, read := start(folder)
	defer next.Close(false)
	wantStates(t, read, Unknown, Expected)
	if missing := read.Missing(); missing != (Missing{Messages: 1, Lease: time.Minute}) || read.Floor() != none || read.WrittenEarlier() != none || next.Epoch() <= r.Epoch() {
		t.Errorf("got %+v, floor %d, mark %d, epochs %d and %d", missing, read.Floor(), read.WrittenEarlier(), r.Epoch(), next.Epoch())
	}
}

func TestAStopPassesOnTheWaitForADeadProcess(t *testing.T) {
	folder := t.TempDir()
	r, read := start(folder)
	read.EndTurn(0, 0)
	_ = r.Close(false)
	for run, want := range []bool{true, true, false} {
		r, read = start(folder)
		if waits := !read.Missing().Died.IsZero(); waits != want {
			t.Errorf("run %d waits: %v", run, waits)
		}
		if run == 1 {
			read.EndWait()
		}
		_ = r.Close(true)
	}
}

func TestAnIDIsKnownForAsLongAsItsFirstCopy(t *testing.T) {
	folder := t.TempDir()
	id := func(n int, published time.Duration) Key { return Key{Hash: uint64(n), Time: int64(published)} }
	r, read := start(folder)
	wantIDs := func(want ...State) {
		t.Helper()
		for i, state := range want {
			if got := read.FirstCopy(id(i+1, time.Minute), time.Minute); got != state {
				t.Errorf("ID %d has state %d, want %d", i+1, got, state)
			}
		}
	}
	read.EndTurn(0, 0)
	for n, due := range []mtime.Time{10, 20, 20, 20} {
		read.Note(key(n+1), inWindows(due, due), id(n+1, 0))
	}
	read.EndTurn(0, 0)
	read.Omit(key(4), id(4, 0))
	read.Advance(10, nil)
	read.Confirm(mtime.MaxTimestamp, false)
	wantIDs(Written, Held, Held, Unknown)
	if got := read.FirstCopy(id(1, time.Minute+1), time.Minute); got != Unknown {
		t.Errorf("past the horizon an ID has state %d", got)
	}
	for range 2 { // The first crash leaves the changes, and the second a snapshot.
		_ = r.Close(false)
		r, read = start(folder)
		read.EndTurn(0, 0)
		wantIDs(Written, Expected, Expected, Unknown)
	}
	read.Note(key(2), inWindows(20, 20), id(2, 0))
	read.EndTurn(0, 0)
	read.EndWait()
	wantIDs(Written, Held, Unknown)
	read.Note(key(3), inWindows(15, 15), id(3, 0))
	read.EndTurn(0, 0)
	read.Advance(15, nil)
	read.Confirm(mtime.MaxTimestamp, true) // A stop keeps a message whose ack is in doubt, but not its ID.
	_ = r.Close(true)
	r, read = start(folder)
	defer r.Close(false)
	wantIDs(Unknown, Expected, Unknown)
}

func TestAWrittenMessageIsRememberedUntilTenMinutesAfterItsAck(t *testing.T) {
	r := New(plan)
	r.BeginRun()
	read := r.Read(0)
	read.Note(key(1), inWindows(10, 10))
	read.Note(key(2), inWindows(20, 20))
	read.EndTurn(0, 0)
	wantStates(t, read, Held, Held)
	read.Advance(20, nil)
	read.Confirm(20, false)
	read.EndTurn(remembered-1, 0)
	wantStates(t, read, Written, Written)
	read.EndTurn(1, 0)
	wantStates(t, read, Unknown, Written)
}

func TestACleanStopKeepsAMessageWhoseAckMayBeLost(t *testing.T) {
	folder := t.TempDir()
	r, read := start(folder)
	read.Note(key(1), inWindows(10, 10))
	read.EndTurn(0, 0)
	read.Advance(10, nil)
	read.Confirm(mtime.MaxTimestamp, true)
	_ = r.Close(true)
	r, read = start(folder)
	defer r.Close(false)
	wantStates(t, read, Written)
}

func TestARecordThatIsCutAtAnyByteIsOneThatItOnceWas(t *testing.T) {
	log, folder := logged(t), t.TempDir()
	crash(t, folder)
	whole, _ := os.ReadFile(filepath.Join(folder, FileName))
	var states []string
	for length := range len(whole) + 1 {
		r := New(plan)
		err := r.load(whole[:length])
		r.BeginRun()
		read := r.Read(0)
		_, first := read.Look(key(1))
		// The mark and the parts must never get ahead of the messages that they speak for.
		if missing := read.Missing(); (first == Written || len(r.parts) > 0) && (missing.Messages < 2 || missing.Needed == 0) {
			t.Fatalf("cut at %d: %+v with %d parts", length, missing, len(r.parts))
		}
		state := "lost"
		if err == nil {
			state = strconv.Itoa(int(first))
		}
		if len(states) == 0 || states[len(states)-1] != state {
			states = append(states, state)
		}
	}
	// Only the first frame is never appended, and so never torn.
	if got := strings.Join(states, " "); got != "lost 0 1 2 4" || log.Len() > 0 {
		t.Errorf("the first message went through the states %s; logged: %s", got, log)
	}
}

func TestAnyChangedByteIsNoticed(t *testing.T) {
	folder := t.TempDir()
	crash(t, folder)
	whole, _ := os.ReadFile(filepath.Join(folder, FileName))
	for i := range whole {
		changed := bytes.Clone(whole)
		changed[i] ^= 0x10
		r := New(plan)
		// A length that has grown looks like a torn write, and like one it leaves an earlier record.
		if err := r.load(changed); err == nil && r.parts[release{0, 20}] != nil {
			t.Errorf("byte %d went unnoticed", i)
		}
	}
}

func TestARecordThatCannotBeUsedIsLostAndSaidToBe(t *testing.T) {
	for cause, spoil := range map[string]func(whole []byte) []byte{
		"damaged":           func([]byte) []byte { return []byte("\x00\x00") },
		`version \"2\"`:     func(whole []byte) []byte { return bytes.Replace(whole, []byte("progress 1"), []byte("progress 2"), 1) },
		"for other windows": func([]byte) []byte { return New(Plan{Digest: "other"}).snapshot() },
	} {
		log, folder := logged(t), t.TempDir()
		crash(t, folder)
		name := filepath.Join(folder, FileName)
		whole, _ := os.ReadFile(name)
		if err := os.WriteFile(name, spoil(whole), 0o600); err != nil {
			t.Fatal(err)
		}
		r, read := start(folder)
		wantStates(t, read, Unknown, Unknown)
		if err := r.Close(true); err != nil || !strings.Contains(log.String(), "record is lost") || !strings.Contains(log.String(), cause) {
			t.Errorf("%s: got %v, and logged %s", cause, err, log)
		}
	}
}

func TestARecordThatCannotBeWrittenGoesOnInMemory(t *testing.T) {
	log := logged(t)
	r, read := start(filepath.Join(t.TempDir(), "gone"))
	read.Note(key(1), inWindows(10, 10))
	read.EndTurn(0, 0)
	read.Advance(10, nil)
	r.BeginRun()
	wantStates(t, read, Written)
	if err := r.Close(true); err == nil || strings.Count(log.String(), "cannot be written") != 1 {
		t.Errorf("got %v, and logged %s", err, log)
	}
}

func TestTheRecordIsBoundedAndOnlyItsOwnerReadsIt(t *testing.T) {
	folder := t.TempDir()
	r, read := start(folder)
	defer r.Close(false)
	const perTurn, limit = 10_000, 2*keySize*(mostAcked+10_000) + 2*slack
	for turn := range 100 {
		due := mtime.Time(turn)
		for i := range perTurn {
			read.Note(key(turn*perTurn+i), inWindows(due, due))
		}
		read.EndTurn(0, 0)
		r.Part(0, due, false)
		read.Advance(due, nil)
		read.Confirm(mtime.MaxTimestamp, false)
		known := 0
		for _, shard := range read.index.shards {
			known += len(shard)
		}
		info, err := os.Stat(filepath.Join(folder, FileName))
		if err != nil || info.Size() > limit || known > mostAcked+perTurn || len(r.parts) > 2 || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Fatalf("turn %d: %v, %v, %d messages, %d parts", turn, info, err, known, len(r.parts))
		}
	}
}

// The file is what crash left when this format was new. It is never made again.
func TestVersion1Opens(t *testing.T) {
	stored, err := os.ReadFile("testdata/version1")
	r := New(plan)
	if err == nil {
		err = r.load(stored)
	}
	if err != nil {
		t.Fatal(err)
	}
	r.BeginRun()
	read := r.Read(0)
	wantStates(t, read, Written, Replay, Replay)
	if e, _ := read.Look(key(2)); e != inWindows(10, 20) || read.Floor() != 21 || r.Part(0, 20, false) == r.id {
		t.Errorf("got %+v, floor %d", e, read.Floor())
	}
}
