package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// TopicLife is how long a topic's subscription lasts with no reader: the least that the service allows.
const TopicLife = 24 * time.Hour

const (
	noteFile     = "subscription"
	releasedFile = "released"
)

// A topicRead is a read of a topic, and its note in the state folder.
type topicRead struct {
	Subscription
	folder string
	lock   *flock.Flock
	// noted says that the next run will find the subscription.
	noted bool
	// mayHide says that an earlier run may have left messages leased, so a read
	// that ends idle may not have seen them all.
	mayHide bool
}

func (j *Job) noteTopics(root string) error {
	program := strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe")
	reads := map[string]int{} // Two reads of one topic each need all of its messages.
	for _, t := range j.topics {
		identity := fmt.Sprintf("%q %q %q %q", t.Endpoint, t.Topic, program, names.Project(t.Name))
		reads[identity]++
		t.folder = filepath.Join(root, folderName("topic-", t.Topic, fmt.Sprint(identity, reads[identity])))
		fresh := t.Name
		if err := t.note(); err != nil {
			return err
		}
		if t.Name != fresh {
			j.Resumed[fresh] = t.Name
		}
	}
	return nil
}

// note takes over the subscription that an earlier run has noted, or else notes
// t's own, before that is created.
func (t *topicRead) note() error {
	lock, locked, err := tryLock(t.folder)
	if err != nil {
		return err
	}
	if !locked {
		logs.Info("another process has the subscription that is noted for this topic, so this one makes its own, which it deletes at its stop", "topic", t.Topic, "folder", t.folder)
		return nil
	}
	t.lock = lock
	released := os.Remove(filepath.Join(t.folder, releasedFile))
	if released != nil && !errors.Is(released, fs.ErrNotExist) {
		return released
	}
	syncFolder(t.folder)
	text, err := os.ReadFile(filepath.Join(t.folder, noteFile))
	switch earlier := strings.TrimSpace(string(text)); {
	case err == nil && sameButForEnding(earlier, t.Name):
		t.Name, t.noted, t.mayHide = earlier, true, released != nil
		logs.Info("going on with the subscription of an earlier run", "topic", t.Topic, "subscription", t.Name)
		return nil
	case err == nil:
		logs.Warn("the note of the topic's subscription is damaged, so a new one is made, and what the old one holds is not read", "topic", t.Topic, "folder", t.folder)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	err = write(t.folder, noteFile, t.Name+"\n")
	t.noted = err == nil
	return err
}

// sameButForEnding reports whether two subscriptions' names differ only in
// their random ending. It keeps a damaged note from leading to some other
// subscription, which a stop might delete.
func sameButForEnding(noted, fresh string) bool {
	_, err := names.Subscription("", noted)
	return err == nil && len(noted) == len(fresh) && strings.HasPrefix(noted, fresh[:strings.LastIndexByte(fresh, '-')+1])
}

// Stopped is told of a clean stop: whether the reads ended by themselves, and
// whether an attempt failed before it. It returns those of the topics' subscriptions
// that are kept for the next run. The caller deletes the others.
func (j *Job) Stopped(byItself, restarted bool) (kept []string) {
	for _, t := range j.topics {
		released := !t.mayHide && !restarted
		switch drained := byItself && t.EndsWhenIdle && released; {
		case drained && t.noted:
			t.noted = os.Remove(filepath.Join(t.folder, noteFile)) != nil
		case !drained && !t.noted:
			logs.Warn("the topic's subscription is not noted in a state folder, so it is deleted, and the messages that it still holds are dropped: to keep them, read a named subscription, or give this process a folder of its own with "+howToName,
				"topic", t.Topic, "subscription", t.Name)
		case t.noted && released:
			_ = write(t.folder, releasedFile, "") // If this fails, the subscription is only kept longer.
		}
		if t.noted {
			kept = append(kept, t.Name)
		}
	}
	return kept
}

func (t *topicRead) close() {
	if t.noted {
		logs.Info("the topic's subscription is kept, and the next run on this state folder goes on with it",
			"subscription", t.Name, "until", time.Now().Add(TopicLife).UTC().Format(time.RFC3339), "folder", t.folder)
	}
	if t.lock != nil {
		_ = t.lock.Close() // The process's end unlocks it too.
	}
}
