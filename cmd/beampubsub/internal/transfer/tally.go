package transfer

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/beampubsub/beampubsub/internal/message/lines"
)

// obstacle is why a record cannot be redriven.
type obstacle struct {
	kind obstacleKind
	error
}

type obstacleKind string

const (
	unreadable   obstacleKind = "not readable as a dead letter"
	noMessage    obstacleKind = "never a message"
	noTopic      obstacleKind = "topic unknown"
	topicGone    obstacleKind = "topic gone"
	stillRefused obstacleKind = "refused again"
	failedAgain  obstacleKind = "failed again"
)

// loggedOfAKind is how many records are logged for each kind of obstacle.
const loggedOfAKind = 3

// tally counts the records that stay in the subscription: those with an
// obstacle, and in a dry run all.
type tally struct {
	rows      map[tallyRow]int
	obstacles map[obstacleKind]int
}

type tallyRow struct {
	cause, topic string
	obstacle     obstacleKind
}

func (t *tally) add(l *letter, why *obstacle) {
	if t.rows == nil {
		t.rows, t.obstacles = map[tallyRow]int{}, map[obstacleKind]int{}
	}
	row := tallyRow{cause: fmt.Sprintf("%.40s", l.cause), topic: fmt.Sprintf("%.400s", l.Topic)}
	if why != nil {
		row.obstacle = why.kind
		if t.obstacles[why.kind]++; t.obstacles[why.kind] <= loggedOfAKind {
			slog.Warn("a record cannot be redriven, and stays in the subscription", "messageId", l.recordID, "why", why.Error())
		}
	}
	t.rows[row]++
}

// failure counts the obstacles, and is nil if there were none.
func (t *tally) failure(subscription string) error {
	var total int
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(t.obstacles)) {
		total += t.obstacles[kind]
		kinds = append(kinds, fmt.Sprintf("%d %s", t.obstacles[kind], kind))
	}
	if total == 0 {
		return nil
	}
	return fmt.Errorf("%d of the records could not be redriven, and stay in %s: %s. The first of each kind are logged above", total, subscription, strings.Join(kinds, ", "))
}

// print writes a table, the commonest row first.
func (t *tally) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "COUNT\tCAUSE\tTOPIC\tWOULD")
	for _, row := range slices.SortedFunc(maps.Keys(t.rows), func(a, b tallyRow) int {
		return cmp.Or(t.rows[b]-t.rows[a], cmp.Compare(a.cause, b.cause), cmp.Compare(a.topic, b.topic), cmp.Compare(a.obstacle, b.obstacle))
	}) {
		would := "be published"
		if row.obstacle != "" {
			would = "stay: " + string(row.obstacle)
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\n", t.rows[row], lines.Escape(cmp.Or(row.cause, "-")), lines.Escape(cmp.Or(row.topic, "-")), would)
	}
	return table.Flush()
}
