package agent

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/member"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

const (
	// maxBacklog is how many of the manager's messages may wait for the journal, and so share a sync.
	maxBacklog = 64
	// maxReports keeps a message under a megabyte.
	maxReports = 2000
	// missedHeartbeats ends a session.
	missedHeartbeats = 4
	defaultHeartbeat = 5 * time.Second
)

var (
	errSilent    = errors.New("the manager is silent")
	errClosed    = errors.New("the manager closed the connection")
	errReconcile = errors.New("a keeper missed orders, which a new session brings again")
)

// session is one connection to a manager.
type session struct {
	*Agent
	ctx    context.Context
	end    context.CancelCauseFunc
	stream *connect.BidiStreamForClientSimple[agentv1.SessionRequest, agentv1.SessionResponse]
	// parts holds every goroutine of the session.
	parts sync.WaitGroup

	// calls bounds the calls being served, and pages the answers that hold a part of a log.
	calls   *semaphore.Weighted
	pages   chan struct{}
	answers chan *agentv1.Answer
}

// runSession returns once every order that it took in has been applied or dropped.
func (a *Agent) runSession(follower *member.Follower, visit *member.Visit) (welcomed bool, err error) {
	ctx, manager := visit.Context, visit.Address
	config, err := a.membership.TLS()
	if err != nil {
		return false, err
	}
	a.placements.connect(ctx, config, manager)
	if err := a.membership.Revive(ctx, manager); err != nil {
		return false, err
	}
	s := &session{Agent: a, calls: semaphore.NewWeighted(maxCalls), pages: make(chan struct{}, maxPages), answers: make(chan *agentv1.Answer)}
	s.ctx, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	client := NewClient(s.ctx, manager, config)
	if visit.Client != nil {
		// Only the end of its connection frees a read.
		context.AfterFunc(s.ctx, func() { visit.End(nil) })
		client = clientOver(visit.Client, manager)
	}
	if s.stream, err = client.Session(s.ctx); err != nil {
		return false, err
	}
	defer func() {
		s.end(nil)
		_ = s.stream.CloseRequest()
		_ = s.stream.CloseResponse()
	}()
	a.attempts.setInSession(true)
	defer a.attempts.setInSession(false)
	// Only a connection that is welcomed has its span exported, so an outage fills no buffer.
	span := a.config.Tracer.Start(trace.Context{}, "connect", trace.Attribute{Key: "heddle.node", Value: a.Name()}, trace.Attribute{Key: "heddle.isolation", Value: a.info.Isolation})
	first, err := s.greet(span.Context)
	if err != nil {
		s.end(err)
		return false, context.Cause(s.ctx)
	}
	if err := a.membership.SpendToken(); err != nil {
		return true, err
	}
	follower.Learn(first.Welcome.Managers)
	span.Finish(nil)
	a.metrics.sessions.Inc()
	a.metrics.connected.Inc()
	defer a.metrics.connected.Dec()
	a.log.InfoContext(telemetry.WithContext(ctx, span.Context), "connected to the manager", "node", a.Name(), "manager", manager, "isolation", a.info.Isolation)
	a.readyOnce.Do(func() { close(a.ready) })

	heartbeat := first.Welcome.Heartbeat.AsDuration()
	if heartbeat <= 0 {
		heartbeat = defaultHeartbeat
	}
	backlog := make(chan *agentv1.SessionResponse, maxBacklog)
	backlog <- first
	s.parts.Go(func() { s.end(s.receive(follower, backlog, missedHeartbeats*heartbeat)) })
	s.parts.Go(func() { s.apply(backlog) })
	s.parts.Go(func() { s.send(heartbeat) })
	s.parts.Go(func() { a.membership.KeepRenewed(s.ctx, manager) })
	s.parts.Wait()
	a.dispatcher.leaveSession()
	return true, context.Cause(s.ctx)
}

func (s *session) greet(span trace.Context) (*agentv1.SessionResponse, error) {
	timer := time.AfterFunc(member.AnswerTimeout, func() { s.end(errSilent) })
	defer timer.Stop()
	// This waits until the manager has numbered the stream, by which it knows a hello that a later one has overtaken.
	s.stream.ResponseHeader()
	info := proto.CloneOf(s.info)
	info.Address, info.PlacementAddress = s.address, s.placements.listening
	hello := &agentv1.Hello{Info: info, Reports: s.dispatcher.beginSession(s.end), Traceparent: span.String()}
	// When the stream has ended, Send says only that, and Receive says why.
	if err := s.stream.Send(&agentv1.SessionRequest{Hello: hello, Load: s.load.restart(), Health: s.fitness.level.Load()}); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	first, err := s.stream.Receive()
	if err == nil && first.Welcome == nil {
		return nil, errors.New("the manager did not begin with a welcome")
	}
	return first, err
}

func (s *session) receive(follower *member.Follower, backlog chan<- *agentv1.SessionResponse, patience time.Duration) error {
	silence := time.AfterFunc(patience, func() { s.end(errSilent) })
	defer silence.Stop()
	for {
		message, err := s.stream.Receive()
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return errClosed
		} else if err != nil {
			return err
		}
		// Waiting for the disk is not the manager's silence.
		silence.Stop()
		if len(message.Managers) > 0 {
			follower.Learn(message.Managers)
		}
		select {
		case backlog <- message:
		case <-s.ctx.Done():
			return nil
		}
		silence.Reset(patience)
	}
}

// apply takes all the messages that came during the last sync as one batch.
func (s *session) apply(backlog <-chan *agentv1.SessionResponse) {
	for {
		var batch []*agentv1.SessionResponse
		select {
		case message := <-backlog:
			batch = append(batch, message)
		case <-s.ctx.Done():
			return
		}
		for range len(backlog) {
			batch = append(batch, <-backlog)
		}
		for _, message := range batch {
			s.placements.hear(message)
		}
		s.dispatcher.apply(batch)
		s.placements.applied(batch)
		for _, message := range batch {
			for _, call := range message.Calls {
				s.startCall(call)
			}
		}
	}
}

func (s *session) send(heartbeat time.Duration) {
	idle := time.NewTimer(heartbeat)
	defer idle.Stop()
	for {
		request := &agentv1.SessionRequest{}
		select {
		case <-s.attempts.news:
			if s.addReports(request); len(request.Reports) == 0 {
				continue
			}
		case <-s.preparations.news:
			if request.Prepared = s.preparations.takeAnswers(); len(request.Prepared) == 0 {
				continue
			}
		case <-s.load.news:
			if request.Load = s.placements.takeLoad(); request.Load == nil {
				continue
			}
		case <-s.fitness.news:
			request.Health = s.fitness.level.Load()
		case answer := <-s.answers:
			request.Answers = []*agentv1.Answer{answer}
		case <-idle.C:
			s.addReports(request)
		case <-s.ctx.Done():
			return
		}
		if err := s.stream.Send(request); err != nil {
			if !errors.Is(err, io.EOF) {
				s.end(err)
			}
			return
		}
		idle.Reset(heartbeat)
	}
}

func (s *session) addReports(request *agentv1.SessionRequest) {
	if request.Reports = s.attempts.takeReports(maxReports); len(request.Reports) > 0 {
		// The node is pressed before it evicts, and the manager must hear of the two in that order.
		request.Load = s.placements.takeLoad()
	}
}
