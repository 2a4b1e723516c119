package statedir

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/status"
)

const (
	jobPrefix         = "job-"
	subscriptionsFile = "subscriptions"
	// standbyPoll is how often a standby tries the lock, since a wait for it cannot be cancelled.
	standbyPoll = 100 * time.Millisecond
	howToName   = "pipelines.StateDir or BEAMPUBSUB_STATE_DIR"
)

// ErrStandbyStopped says that the context ended while another process had the job's folder.
var ErrStandbyStopped = errors.New("the standby was stopped")

// A Subscription is one that a job reads.
type Subscription struct {
	Endpoint, Name string
	// Topic is set if the subscription is only made to read that topic.
	Topic string
	// EndsWhenIdle says that its read ends by itself only once nothing more comes.
	EndsWhenIdle bool
}

// line stands for s in a job's list of subscriptions.
func (s Subscription) line() string { return fmt.Sprintf("%q %q\n", s.Endpoint, s.Name) }

// A Job is what one run has of the state folder.
type Job struct {
	// Path is the locked folder for the job's progress record, or "" if it has none.
	Path string
	// Resumed maps a topic's new subscription to the one of an earlier run, which is to be read in its place.
	Resumed map[string]string

	lock   *flock.Flock
	topics []*topicRead
	// scratch is the temporary state folder of a run under test.
	scratch  string
	noFolder status.Flag
}

// Open notes the subscriptions of the job's topics in the state folder, which is
// dir unless that is empty. With needsRecord it then locks the job's own folder,
// and waits as a standby while another process has it. Any other job touches no disk.
func Open(ctx context.Context, dir string, subscriptions []Subscription, needsRecord bool) (*Job, error) {
	j := &Job{Resumed: map[string]string{}}
	for _, s := range subscriptions {
		if s.Topic != "" {
			j.topics = append(j.topics, &topicRead{Subscription: s})
		}
	}
	if !needsRecord && len(j.topics) == 0 {
		return j, nil
	}
	root, named, err := findRoot(dir)
	if errors.Is(err, errUnderTest) { // Note no topic, since no later run would find the note.
		j.scratch, err = os.MkdirTemp("", "beampubsub-state-")
		root = j.scratch
	} else if err == nil {
		err = j.noteTopics(root)
	}
	if err == nil && needsRecord {
		err = j.lead(ctx, root, subscriptions)
	}
	switch {
	case err == nil:
		return j, nil
	case errors.Is(err, ErrStandbyStopped):
	case named:
		err = errs.Permanent(fmt.Errorf("cannot use the state folder %q: %w: let this user write to it, or name another with %s", root, err, howToName))
	default:
		logs.Warn("the job runs with no state folder, so the next run cannot go on where this one ends: name a folder that this user can write to with "+howToName, "error", err.Error())
		j.noFolder.Raise(status.Problem{Kind: status.NoRecord, What: "The job has no state folder, so a restart may count twice what is in flight: " + status.Quote(err)})
		return j, nil
	}
	j.Close()
	return nil, err
}

// lead takes the folder of the job that reads these subscriptions.
func (j *Job) lead(ctx context.Context, root string, subscriptions []Subscription) error {
	var lines, ids []string
	for _, s := range subscriptions {
		if earlier, ok := j.Resumed[s.Name]; ok {
			s.Name = earlier
		}
		lines, ids = append(lines, s.line()), append(ids, s.Name)
	}
	slices.Sort(lines)
	lines = slices.Compact(lines)
	list := strings.Join(lines, "")
	folder := filepath.Join(root, folderName(jobPrefix, slices.Min(ids), list))

	lock, locked, err := tryLock(folder)
	if err == nil && !locked {
		err = standBy(ctx, lock, folder)
	}
	if err != nil {
		return err
	}
	j.lock = lock
	// Writing the list at each start also shows that the folder can be written.
	if err := errors.Join(write(folder, subscriptionsFile, list), resetIfSought(folder, lines)); err != nil {
		return err
	}
	j.Path = folder
	return nil
}

func standBy(ctx context.Context, lock *flock.Flock, folder string) error {
	logs.Info("another process runs this job, so this one waits as a standby, and reads nothing until that one ends", "folder", folder)
	var standby status.Flag
	standby.Raise(status.Problem{Kind: status.Standby, What: "This process is a standby. Another one runs the job, and has locked " + folder + ". This one reads nothing until that one ends."})
	defer standby.Lower()
	locked, err := lock.TryLockContext(ctx, standbyPoll)
	switch {
	case locked:
		logs.Info("the standby takes over", "folder", folder)
	case ctx.Err() != nil:
		return ErrStandbyStopped
	}
	return err
}

// Close frees the job's folders for the next process. Close the record first.
func (j *Job) Close() {
	j.noFolder.Lower()
	if j.lock != nil {
		_ = j.lock.Close() // The process's end unlocks it too.
	}
	// The job's folder is named after its subscriptions. If one of them is not
	// noted, no later run can find the folder.
	if slices.ContainsFunc(j.topics, func(t *topicRead) bool { return !t.noted }) {
		_ = os.RemoveAll(j.Path)
	}
	_ = os.RemoveAll(j.scratch)
	for _, t := range j.topics {
		t.close()
	}
}
