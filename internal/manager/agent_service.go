package manager

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
	"github.com/heddle-scheduler/heddle/internal/trace"
	"github.com/heddle-scheduler/heddle/internal/version"
)

const (
	// silentBeats is how many heartbeats an agent may miss before its session ends.
	silentBeats  = 4
	maxPublicKey = 2048
)

type agentStream = connect.BidiStream[agentv1.SessionRequest, agentv1.SessionResponse]

// agentService serves agents.
type agentService struct{ *Manager }

func (m agentService) Join(ctx context.Context, request *agentv1.JoinRequest) (*agentv1.JoinResponse, error) {
	issued, err := auth.CheckJoinSecret(m.cluster.JoinKey, request.Secret, time.Now())
	if err != nil {
		return nil, connect.NewError(connect.CodeUnauthenticated, err)
	}
	if len(request.PublicKey) > maxPublicKey {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("the node's public key is too large"))
	}
	var certificate []byte
	proxy := len(request.ProxyHosts) > 0
	if proxy {
		certificate, err = m.authority.SignProxy(request.Name, request.ProxyHosts, request.PublicKey, time.Now())
	} else {
		certificate, err = m.authority.SignNode(request.Name, request.PublicKey, time.Now())
	}
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	l := m.loop.Load()
	return do(ctx, l, func(now time.Time) (*agentv1.JoinResponse, error) {
		if err := l.core.Join(now, issued, request.Name, request.PublicKey, proxy); err != nil {
			return nil, err
		}
		return &agentv1.JoinResponse{Certificate: certificate, Ca: m.authority.DER()}, nil
	})
}

// link is one agent's session from the manager's side.
type link struct {
	*session
	loop        *loop
	stream      *agentStream
	name        string
	heartbeat   time.Duration
	incarnation string
	sign        func(*agentv1.AttemptKey, string) (string, time.Time, error)
	// id is the loop's to touch. heard is when the agent last spoke.
	id    core.SessionID
	heard atomic.Pointer[time.Time]
}

func (m agentService) Session(ctx context.Context, stream *agentStream) error {
	peer := callerOf(ctx)
	name, _, ok := auth.PeerNode(peer.tls)
	if !ok {
		return connect.NewError(connect.CodeUnauthenticated, errors.New("a session needs a node's certificate"))
	}
	k := &link{session: newSession(ctx), loop: m.loop.Load(), stream: stream, name: name, heartbeat: m.config.Core.Heartbeat(), sign: m.signAttempt, incarnation: m.cluster.Incarnation}
	k.heard.Store(new(time.Now()))
	defer k.end(nil)
	defer k.disconnect()

	// Reads and writes do not heed a context, so only a deadline frees them from an agent that is gone.
	silence := time.AfterFunc(silentBeats*k.heartbeat, func() {
		k.end(connect.NewError(connect.CodeUnavailable, errors.New("the agent fell silent")))
		peer.abort()
	})
	defer silence.Stop()
	// The agent waits for these headers, so the numbers have the order of its hellos, however those are delayed.
	number := k.loop.streams.Add(1)
	if err := stream.Send(nil); err != nil {
		return err
	}
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	silence.Stop()
	if err := k.connect(number, first); err != nil {
		return err
	}
	ctx = telemetry.WithContext(ctx, trace.Parse(first.Hello.GetTraceparent()))
	m.log.InfoContext(ctx, "node connected", "node", name)
	go k.read(silence)
	err = k.write(m.Manager)
	m.log.InfoContext(ctx, "node disconnected", "node", name, "why", err)
	return err
}

func (k *link) connect(number uint64, first *agentv1.SessionRequest) error {
	_, err := do(k.ctx, k.loop, func(now time.Time) (_ struct{}, err error) {
		if k.id, err = k.loop.core.Connect(now, k.name, k.loop.peer(k.ctx, now).PublicKey, number, first.Hello); err == nil {
			k.loop.core.SetLoad(k.name, k.id, first.Load)
			k.loop.core.SetHealth(now, k.name, k.id, first.Health)
			k.loop.sessions[k.id] = k.session
		}
		return struct{}{}, err
	})
	return err
}

func (k *link) disconnect() {
	// If the loop has ended, so have all of its sessions.
	_ = k.loop.post(context.Background(), &request{apply: func(now time.Time) {
		if k.id != 0 {
			delete(k.loop.sessions, k.id)
			k.loop.core.Disconnect(now, k.name, k.id, now.Sub(*k.heard.Load()))
		}
	}})
}

// read passes on the agent's reports. The silence is timed only while it listens, not while the loop holds it back.
func (k *link) read(silence *time.Timer) {
	for k.ctx.Err() == nil {
		silence.Reset(silentBeats * k.heartbeat)
		message, err := k.stream.Receive()
		silence.Stop()
		if err != nil {
			k.end(err)
			return
		}
		k.heard.Store(new(time.Now()))
		for _, answer := range message.Answers {
			k.answer(answer)
		}
		if len(message.Reports)+len(message.Prepared) == 0 && message.Load == nil && message.Health == nil {
			continue
		}
		if err := k.loop.post(k.ctx, &request{apply: func(now time.Time) {
			k.loop.core.SetLoad(k.name, k.id, message.Load)
			k.loop.core.SetHealth(now, k.name, k.id, message.Health)
			k.loop.core.Report(now, k.name, k.id, message.Reports)
			k.loop.core.Prepared(now, k.name, k.id, message.Prepared)
		}}); err != nil {
			k.end(err)
		}
		// Decoding has doubled this goroutine's stack, which would stay so. Heartbeats fit in a new one.
		go k.read(silence)
		return
	}
}

func (k *link) write(m *Manager) error {
	beat := time.NewTimer(k.heartbeat)
	defer beat.Stop()
	changed, managers := m.changed.Next(), m.peers()
	outbox := []*agentv1.SessionResponse{{Welcome: &agentv1.Welcome{
		Heartbeat: durationpb.New(k.heartbeat), Version: version.String(), Incarnation: k.incarnation, Managers: managers,
	}}}
	for {
		for _, message := range outbox {
			if err := k.send(message); err != nil {
				return err
			}
		}
		beat.Reset(k.heartbeat)
		select {
		case <-k.queued:
			outbox = k.takeOutbox()
		case <-beat.C:
			outbox = []*agentv1.SessionResponse{{}}
		case <-changed:
			changed, outbox = m.changed.Next(), []*agentv1.SessionResponse{{}}
			if now := m.peers(); m.Leads() && !slices.Equal(now, managers) {
				managers, outbox[0].Managers = now, now
			}
		case <-k.loop.done:
			return errReloading()
		case <-k.ctx.Done():
			return context.Cause(k.ctx)
		}
	}
}

// send adds the tasks' tokens here, so that signing them costs the loop nothing.
func (k *link) send(message *agentv1.SessionResponse) error {
	for _, launch := range message.Launches {
		for _, task := range launch.Tasks {
			token, expires, err := k.sign(task.Key, k.name)
			if err != nil {
				return err
			}
			task.Token, task.TokenExpiresAt = token, timestamppb.New(expires)
		}
	}
	return k.stream.Send(message)
}
