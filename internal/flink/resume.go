package flink

import (
	"fmt"
)

// A ResumeError says where a job left the results of acked messages.
// pipelines.ResumeError documents its fields.
type ResumeError struct {
	Checkpoint, Directory string
	text                  string
}

func (e *ResumeError) Error() string { return e.text }

func resumeFrom(checkpoint, why string) error {
	return &ResumeError{Checkpoint: checkpoint, text: fmt.Sprintf("%s: %s %s", why, resumeIt(), checkpoint)}
}

func resumeIt() string { return "run the same pipeline with Flink.ResumeFrom" }

// unmappedState takes the place of Flink's own advice, which is to drop that state.
func (r *supervisor) unmappedState() error {
	const why = "Flink finds no step for some of it"
	if r.named != nil && r.named.run.From.Layout != nil {
		return r.misfit(why)
	}
	return fmt.Errorf("this pipeline does not fit the state in %s, since %s: resume it with the build that wrote it, drain that job, and then start this one afresh", r.checkpoint, why)
}
