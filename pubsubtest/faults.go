package pubsubtest

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// Method is the full gRPC name of a call that a fault can hit.
type Method string

// The calls that a pipeline makes as it runs. A fault hits a StreamingPull as
// it opens: follow with [Server.EndStreams] to hit those that are open.
const (
	AnyMethod         = Method(broker.AnyMethod)
	Publish           = Method(broker.Publish)
	StreamingPull     = Method(broker.StreamingPull)
	Acknowledge       = Method(broker.Acknowledge)
	ModifyAckDeadline = Method(broker.ModifyAckDeadline)
)

// Fault is a fault in force. It lasts until it is healed, or its [Times] are used.
type Fault struct{ inner *broker.Fault }

// Heal ends the fault, and lets go the calls that it holds.
func (f Fault) Heal() { f.inner.Heal() }

// Hits counts the calls that the fault has hit. It stays zero for a silence.
func (f Fault) Hits() int { return f.inner.Hits() }

// Scope narrows a fault to some of the calls of its method.
type Scope struct{ narrow func(*broker.Rule) }

// On narrows a fault to one topic or subscription.
func On(resource string) Scope { return Scope{func(r *broker.Rule) { r.Resource = resource }} }

// Times narrows a fault to the next n calls. It panics unless n is positive.
func Times(n int) Scope {
	if n < 1 {
		panic("pubsubtest.Times: n must be at least 1; leave Times out for every call")
	}
	return Scope{func(r *broker.Rule) { r.Times = n }}
}

// Holding narrows a fault to the publishes that hold a matching message. Match
// is called concurrently.
func Holding(match func(connector.Message) bool) Scope {
	return Scope{func(r *broker.Rule) { r.Holding = match }}
}

func (s *Server) inject(method Method, rule broker.Rule, scopes []Scope) Fault {
	rule.Method = broker.Method(method)
	for _, scope := range scopes {
		scope.narrow(&rule)
	}
	return Fault{s.front.Inject(rule)}
}

// Hang holds calls until they are cancelled, or go on when the fault is healed.
func (s *Server) Hang(method Method, scopes ...Scope) Fault {
	return s.inject(method, broker.Rule{Hang: true}, scopes)
}

// Refuse answers calls with code, and does not serve them. It panics on codes.OK.
func (s *Server) Refuse(method Method, code codes.Code, scopes ...Scope) Fault {
	if code == codes.OK {
		panic("pubsubtest: Refuse needs an error code, such as codes.Unavailable")
	}
	return s.inject(method, broker.Rule{Refuse: code}, scopes)
}

// Delay serves calls late.
func (s *Server) Delay(method Method, d time.Duration, scopes ...Scope) Fault {
	return s.inject(method, broker.Rule{Delay: d}, scopes)
}

// DropReply serves calls, and then answers Unavailable as if the reply were lost.
func (s *Server) DropReply(method Method, scopes ...Scope) Fault {
	return s.inject(method, broker.Rule{DropReply: true}, scopes)
}

// LeastRoles answers PermissionDenied to every call that the roles
// pubsub.publisher and pubsub.subscriber do not allow, such as GetTopic.
func (s *Server) LeastRoles() Fault { return Fault{s.front.LeastRoles()} }

// Silence stops all bytes, both ways, on old and new connections. They stay
// open, and what was held back flows once the fault is healed.
func (s *Server) Silence() Fault { return Fault{s.front.Silence()} }

// ResetConnections cuts every open connection. New ones are accepted.
func (s *Server) ResetConnections() { s.front.ResetConnections() }

// EndStreams ends every open stream with code, as the service routinely does
// with Unavailable. Their messages stay leased.
func (s *Server) EndStreams(code codes.Code) { s.front.EndStreams("", code) }

// ExpireLeases makes every lease run out now, so that what a killed process held
// is delivered again without the wait.
func (s *Server) ExpireLeases() { s.front.ExpireLeases("") }

// Calls counts the calls of method that clients have made, served or not.
func (s *Server) Calls(method Method) int { return s.front.Calls(broker.Method(method)) }
