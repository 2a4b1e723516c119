package format

import (
	"bufio"
	"bytes"
	"fmt"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/lines"
)

// maxJSONLine is the longest line that package lines reads back.
const maxJSONLine = 32_000_000

type textEncoder struct {
	*bufio.Writer
	format Format
}

func (e *textEncoder) Append(m *connector.Message) (int, error) {
	if e.format == Lines {
		if bytes.IndexByte(m.Data, '\n') >= 0 {
			return 0, unfit(m, "it has a line break, and would read as two lines: escape it, or write messages as Avro or jsonl")
		}
		return e.Write(lines.Lines.Append(e.AvailableBuffer(), *m, false))
	}
	stored := *storable(m)
	if stored.PublishTime = timeOf(&stored); stored.EventTime.IsZero() {
		stored.EventTime = stored.PublishTime
	}
	line := lines.JSONL.Append(e.AvailableBuffer(), stored, false)
	if len(line) > maxJSONLine {
		return 0, unfit(m, fmt.Sprintf("its line of %d bytes is over the limit of %d: write Avro", len(line), maxJSONLine))
	}
	return e.Write(line)
}
