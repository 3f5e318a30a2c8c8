package manager

import (
	"context"
	"errors"
	"sync"
	"time"

	"connectrpc.com/connect"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/version"
)

// maxShimEvents ends the session of a shim that provokes answers and does not read them. The window bounds all other events.
const maxShimEvents = 200_000

// A shim's turn in the loop ends after shimTurn, which is looked at after each shimPiece changes.
const shimTurn, shimPiece = 10 * time.Millisecond, 16

type shimStream = connect.BidiStream[heddlev1.ScheduleRequest, heddlev1.ScheduleResponse]

// shimSession is one shim's connection from the manager's side.
type shimSession struct {
	loop      *loop
	stream    *shimStream
	heartbeat time.Duration
	ctx       context.Context
	end       context.CancelCauseFunc
	queued    chan struct{}
	// These two are the loop's to touch.
	name string
	id   core.SessionID

	mu     sync.Mutex
	outbox []*core.ShimMessage
	events int // in the outbox
}

func (m shimService) Schedule(ctx context.Context, stream *shimStream) error {
	peer := callerOf(ctx)
	s := &shimSession{loop: m.loop.Load(), stream: stream, heartbeat: m.config.Core.Heartbeat(), queued: make(chan struct{}, 1)}
	s.ctx, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	defer s.disconnect()
	// Reads and writes do not heed a context, so only a deadline frees them from a shim that is gone.
	silence := time.AfterFunc(silentBeats*s.heartbeat, func() {
		s.end(connect.NewError(connect.CodeUnavailable, errors.New("the shim fell silent")))
		peer.abort()
	})
	defer silence.Stop()
	context.AfterFunc(s.ctx, func() { time.AfterFunc(s.heartbeat, peer.abort) })
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	silence.Stop()
	welcome, err := do(s.ctx, s.loop, func(now time.Time) (welcome *heddlev1.ShimWelcome, err error) {
		if s.id, welcome, err = s.loop.core.Greet(now, auth.DigestOf(peer.token), first.Greeting); err == nil {
			s.name, s.loop.shims[s.id] = welcome.Name, s
		}
		return welcome, err
	})
	if err != nil {
		return err
	}
	welcome.Version = version.String()
	m.log.Info("shim connected", "shim", welcome.Name, "program", first.Greeting.Program, "version", first.Greeting.Version)
	go func() { s.end(s.read(first, silence)) }()
	err = s.write(welcome)
	m.log.Info("shim disconnected", "shim", welcome.Name, "why", err)
	return err
}

func (s *shimSession) disconnect() {
	// If the loop has ended, so have all of its sessions.
	_ = s.loop.post(context.Background(), &request{apply: func(now time.Time) {
		delete(s.loop.shims, s.id)
		s.loop.core.DisconnectShim(now, s.name, s.id)
	}})
}

// read has one message in the loop at a time, so that a shim that floods takes only its turn.
func (s *shimSession) read(message *heddlev1.ScheduleRequest, silence *time.Timer) (err error) {
	message.Greeting = nil
	for {
		for message != nil {
			if message, err = s.hear(message); err != nil {
				return err
			}
		}
		silence.Reset(silentBeats * s.heartbeat)
		message, err = s.stream.Receive()
		if silence.Stop(); err != nil {
			return err
		}
	}
}

// hear gives a message one turn in the loop, and returns what is left of it.
func (s *shimSession) hear(message *heddlev1.ScheduleRequest) (*heddlev1.ScheduleRequest, error) {
	var rest *heddlev1.ScheduleRequest
	heard := make(chan error, 1)
	if err := s.loop.post(s.ctx, &request{apply: func(now time.Time) {
		var err error
		rest, err = forOneTurn(message, func(piece *heddlev1.ScheduleRequest) error { return s.loop.core.HearShim(now, s.name, s.id, piece) })
		heard <- err
	}}); err != nil {
		return nil, err
	}
	select {
	case err := <-heard:
		return rest, err
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
}

// forOneTurn applies a message in pieces until the turn is over, since one change can take a look at each of the shim's nodes.
// A message that must be refused goes whole.
func forOneTurn(message *heddlev1.ScheduleRequest, apply func(*heddlev1.ScheduleRequest) error) (rest *heddlev1.ScheduleRequest, _ error) {
	for began := time.Now(); len(message.Changes) > shimPiece && len(message.Changes) <= heddlev1.MaxShimChanges && message.Greeting == nil; {
		if err := apply(&heddlev1.ScheduleRequest{Changes: message.Changes[:shimPiece], Acknowledged: message.Acknowledged}); err != nil {
			return nil, err
		}
		if message.Changes = message.Changes[shimPiece:]; time.Since(began) >= shimTurn {
			return message, nil
		}
	}
	return nil, apply(message)
}

// deliver never blocks, so that a slow shim slows only itself.
func (s *shimSession) deliver(order core.Order) {
	if order.Err != nil {
		s.end(order.Err)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.events += len(order.Shim.Events); s.events > maxShimEvents {
		s.end(connect.NewError(connect.CodeUnavailable, errors.New("the shim is not reading its events")))
		return
	}
	s.outbox = append(s.outbox, order.Shim)
	sleep.Wake(s.queued)
}

func (s *shimSession) write(welcome *heddlev1.ShimWelcome) error {
	for outbox := []*core.ShimMessage{{Welcome: welcome}}; ; {
		for _, message := range outbox {
			if err := s.stream.Send(message); err != nil {
				return err
			}
		}
		select {
		case <-s.queued:
			s.mu.Lock()
			outbox, s.outbox, s.events = s.outbox, nil, 0
			s.mu.Unlock()
		case <-time.After(s.heartbeat):
			outbox = []*core.ShimMessage{{}}
		case <-s.loop.done:
			return errReloading()
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
	}
}
