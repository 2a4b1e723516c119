package flink

import "strings"

// ackedByReceipts reports whether a stored layout is that of a job whose every
// read acked by source.AckAfter, as a count's did at a0ed2ce. No pipeline fits its
// checkpoints now, and they hold nothing that is not still in Pub/Sub.
func ackedByReceipts(layout []string) bool {
	reads, receipts := 0, 0
	for _, line := range layout {
		step, _, _ := strings.Cut(line, " on collection ")
		switch {
		case strings.Contains(line, ", with state "):
			return false // Only pipelines.AcceptEarlyAcks let that run, and it can hold what was acked.
		case strings.HasPrefix(step, "read of "):
			reads++
		case strings.HasPrefix(step, "CoGBK in scope ") && strings.HasSuffix(step, `/source.AckAfter"`):
			receipts++
		}
	}
	return reads > 0 && receipts == reads
}
