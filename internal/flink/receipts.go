package flink

import "strings"

// ackedByReceipts reports whether a stored layout is that of a job whose every
// read acked by source.AckAfter, a transform of release a0ed2ce that count
// used. No pipeline fits such checkpoints now, and they hold nothing that is
// not still in Pub/Sub.
func ackedByReceipts(layout []string) bool {
	reads, receipts := 0, 0
	for _, line := range layout {
		step, _, _ := strings.Cut(line, " on collection ")
		switch {
		case strings.Contains(line, ", with state "):
			return false // Such a job ran only under pipelines.AcceptEarlyAcks, and its state can hold what was acked.
		case strings.HasPrefix(step, "read of "):
			reads++
		case strings.HasPrefix(step, "CoGBK in scope ") && strings.HasSuffix(step, `/source.AckAfter"`):
			receipts++
		}
	}
	return reads > 0 && receipts == reads
}
