package jobservice

import (
	"strings"
	"sync"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	"google.golang.org/grpc"
)

// A controlStream gives the harness the runner's instructions, and between them the
// progress requests of package steps.
//
// It hides its end from the harness until every instruction has been answered.
// On seeing the end, the harness closes the channel that running bundles answer on, and one
// that ends at that moment, as a cancelled bundle does, would crash the process.
type controlStream struct {
	grpc.ClientStream
	*tap
	unanswered sync.WaitGroup
	// instructions is closed when the runner's stream has ended, and err says why it did.
	instructions chan *fnpb.InstructionRequest
	err          error
}

func newControlStream(stream grpc.ClientStream, t *tap) *controlStream {
	s := &controlStream{ClientStream: stream, tap: t, instructions: make(chan *fnpb.InstructionRequest)}
	go func() {
		defer close(s.instructions)
		for {
			request := new(fnpb.InstructionRequest)
			if s.err = stream.RecvMsg(request); s.err != nil {
				return
			}
			s.instructions <- request
		}
	}()
	return s
}

func (s *controlStream) RecvMsg(m any) error {
	var request *fnpb.InstructionRequest
	select {
	case request = <-s.instructions:
	case request = <-s.steps.Asks:
	}
	if request == nil {
		s.stop()
		s.unanswered.Wait()
		return s.err
	}
	s.unanswered.Add(1)
	into := m.(*fnpb.InstructionRequest)
	into.InstructionId, into.Request = request.InstructionId, request.Request
	return nil
}

func (s *controlStream) SendMsg(m any) error {
	defer s.unanswered.Done()
	response := m.(*fnpb.InstructionResponse)
	if s.steps.Answered(response, CauseIn) {
		return nil
	}
	defer s.ends.answered(response.GetInstructionId())
	if s.unfit != nil {
		response.Error = s.unfit.Error()
	}
	// An error that quotes binary data would not encode, and its text would be lost.
	response.Error = strings.ToValidUTF8(response.Error, "\uFFFD")
	if done := response.GetProcessBundle(); done != nil && s.shortIDs {
		done.MonitoringInfos = nil
	}
	if progress := response.GetProcessBundleProgress(); progress != nil && s.shortIDs {
		progress.MonitoringInfos = nil
	}
	return s.ClientStream.SendMsg(m)
}
