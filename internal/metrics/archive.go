package metrics

import "github.com/prometheus/client_golang/prometheus"

// Archive holds the metrics of one archive's folder.
type Archive struct {
	// Files, Messages and Bytes count only what is in finished files.
	Files, Messages, Bytes prometheus.Counter
	FailedFiles            prometheus.Counter
	OpenFileAge            *Age
}

// ForArchive returns the metrics of a folder.
func ForArchive(dir string) *Archive {
	archive, _ := archives.row(dir)
	return archive
}

var archives = newTable("archive", "dir", func(s series) *Archive {
	return &Archive{
		Files:       s.counter("files_finished_total", "Files that are durable under their final names."),
		Messages:    s.counter("messages_written_total", "Messages or rows in finished files."),
		Bytes:       s.counter("bytes_written_total", "Bytes of the records in finished files."),
		FailedFiles: s.counter("files_failed_total", "Files that could not be written, and whose messages were not acked."),
		OpenFileAge: s.age("open_file_age_seconds", "Age of the oldest file that is not yet finished."),
	}
})
