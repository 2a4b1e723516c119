package jobservice

import (
	"sync"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	"google.golang.org/grpc"
)

// lateEnds sends the end of a bundle's output after the bundle's response. In the
// harness's own order the end comes first, and Prism then spins a core until the
// response comes.
type lateEnds struct {
	// sending is held for each send on a data stream, which gRPC allows one at a time.
	sending sync.Mutex
	// byBundle has a heldEnd for each bundle that has not been answered.
	byBundle sync.Map
}

type heldEnd struct {
	stream grpc.ClientStream
	*fnpb.Elements
}

// send holds back the first end that a bundle sends. Holding one is enough, since
// Prism waits for the ends of all outputs.
func (l *lateEnds) send(stream grpc.ClientStream, m *fnpb.Elements) error {
	if data := m.GetData(); len(data) == 1 && data[0].GetIsLast() && len(data[0].GetData())+len(m.GetTimers()) == 0 {
		if _, holdsOne := l.byBundle.LoadOrStore(data[0].GetInstructionId(), heldEnd{stream, m}); !holdsOne {
			return nil
		}
	}
	l.sending.Lock()
	defer l.sending.Unlock()
	return stream.SendMsg(m)
}

func (l *lateEnds) answered(bundle string) {
	if value, held := l.byBundle.LoadAndDelete(bundle); held {
		go func() { // The control stream must not wait for the data stream.
			l.sending.Lock()
			defer l.sending.Unlock()
			end := value.(heldEnd)
			_ = end.stream.SendMsg(end.Elements) // The harness hears of a broken stream as it reads.
		}()
	}
}
