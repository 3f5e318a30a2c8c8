package manager

import (
	"context"
	"errors"
	"sync"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/manager/core"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// maxOutbox ends the session of an agent that reports but does not read. Its next one reconciles, so nothing is lost.
	maxOutbox = 100_000
	// maxCalls is how many users' calls may wait on one agent.
	maxCalls = 20_000
)

func errSessionEnded() error {
	return connect.NewError(connect.CodeUnavailable, errors.New("the node's connection ended"))
}

// session is what waits to be written to one agent, and who waits for its answers.
type session struct {
	ctx    context.Context
	end    context.CancelCauseFunc
	queued chan struct{}

	mu       sync.Mutex
	outbox   []*agentv1.SessionResponse
	calls    map[uint64]chan *agentv1.Answer
	lastCall uint64
}

func newSession(ctx context.Context) *session {
	s := &session{queued: make(chan struct{}, 1), calls: map[uint64]chan *agentv1.Answer{}}
	s.ctx, s.end = context.WithCancelCause(ctx)
	return s
}

// deliver never blocks, so that a slow agent slows only itself.
func (s *session) deliver(order core.Order) {
	if order.Err != nil {
		s.end(order.Err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.outbox) == maxOutbox {
		s.end(connect.NewError(connect.CodeResourceExhausted, errors.New("the agent is not reading its orders")))
		return
	}
	s.outbox = append(s.outbox, order.Message)
	sleep.Wake(s.queued)
}

func (s *session) takeOutbox() []*agentv1.SessionResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	outbox := s.outbox
	s.outbox = nil
	return outbox
}

// call relays a request to the agent and waits for its answer.
func (s *session) call(ctx context.Context, call *agentv1.Call) (*agentv1.Answer, error) {
	answered := make(chan *agentv1.Answer, 1)
	s.mu.Lock()
	if len(s.calls) == maxCalls {
		s.mu.Unlock()
		return nil, connect.NewError(connect.CodeUnavailable, errors.New("the node is serving too many readers; try again"))
	}
	s.lastCall++
	call.Id, s.calls[s.lastCall] = s.lastCall, answered
	s.mu.Unlock()
	defer s.takeCall(call.Id)

	s.deliver(core.Order{Message: &agentv1.SessionResponse{Calls: []*agentv1.Call{call}}})
	select {
	case answer := <-answered:
		if failure := answer.GetFailure(); failure != nil {
			return nil, connect.NewError(connect.Code(failure.Code), errors.New(failure.Message))
		}
		return answer, nil
	case <-s.ctx.Done():
		return nil, errSessionEnded()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *session) takeCall(id uint64) chan *agentv1.Answer {
	s.mu.Lock()
	defer s.mu.Unlock()
	answered := s.calls[id]
	delete(s.calls, id)
	return answered
}

func (s *session) answer(answer *agentv1.Answer) {
	if answered := s.takeCall(answer.Id); answered != nil {
		answered <- answer
	}
}
