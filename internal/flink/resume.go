package flink

import (
	"cmp"
	"fmt"
)

// A ResumeError says where a job left the results of acked messages.
// pipelines.ResumeError documents its fields.
type ResumeError struct {
	Checkpoint, Directory string

	err error
}

func (e *ResumeError) Error() string {
	if e.err == nil {
		return "the job must be resumed from " + cmp.Or(e.Checkpoint, e.Directory)
	}
	return e.err.Error()
}

// Unwrap returns why the job ended.
func (e *ResumeError) Unwrap() error { return e.err }

func resumeFrom(checkpoint, why string) error {
	return &ResumeError{Checkpoint: checkpoint, err: fmt.Errorf("%s: %s %s", why, resumeIt, checkpoint)}
}

const resumeIt = "run the same pipeline with Flink.ResumeFrom"

// unmappedState takes the place of Flink's own advice, which is to drop that state.
func (r *supervisor) unmappedState() error {
	const why = "Flink finds no step for some of it"
	if r.named != nil && r.named.run.From.Layout != nil {
		return r.misfit(why)
	}
	return fmt.Errorf("this pipeline does not fit the state in %s, since %s: resume it with the build that wrote it, drain that job, and then start this one afresh", r.checkpoint, why)
}
