package placement

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/auth"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1/proxyv1connect"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// maxRequestBytes has room for the largest launch in each of some hundred allocations.
	maxRequestBytes = 32 << 20
	// A connection is pinged after quietTime, and closed if that long again passes.
	quietTime = 10 * time.Second
)

// Host is the agent behind a Server.
type Host interface {
	// Carry returns once the starts are in the agent's Attempts, as running or as failed.
	Carry(Orders)
	// SetLevels is told after each step how many wishes wait, and what Held returns.
	SetLevels(queued int, held []*agentv1.JobUse)
	// Changed returns a channel that is closed at the next change of the room, or end of an attempt.
	Changed() <-chan struct{}
}

// Server serves PlacementService for a Node.
type Server struct {
	host     Host
	http     *http.Server
	identity atomic.Pointer[identity]
	serving  sync.WaitGroup

	mu   sync.Mutex
	node *Node
	// streams has what wakes each one's sender.
	streams map[*Stream]chan struct{}
	alarm   *time.Timer
	// watched is the host's channel for which a goroutine waits. A node with no allocations watches nothing.
	watched <-chan struct{}
	closed  chan struct{}
}

type identity struct {
	config *tls.Config
	ca     []byte
}

type callerKey struct{}

// NewServer returns a server that has yet to be given an identity and a listener.
func NewServer(node *Node, host Host, log *slog.Logger) *Server {
	s := &Server{host: host, node: node, streams: map[*Stream]chan struct{}{}, closed: make(chan struct{})}
	s.alarm = time.AfterFunc(time.Hour, s.Changed)
	s.alarm.Stop()
	_, handler := proxyv1connect.NewPlacementServiceHandler(s, connect.WithReadMaxBytes(maxRequestBytes), connect.WithCompression("gzip", nil, nil))
	s.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, key, ok := auth.PeerNode(r.TLS)
			if !ok {
				_, key, _ = auth.PeerProxy(r.TLS)
			}
			handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, key)))
		}),
		TLSConfig:         &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.identity.Load().config, nil }},
		HTTP2:             &http.HTTP2Config{SendPingTimeout: quietTime, PingTimeout: quietTime},
		ReadHeaderTimeout: quietTime, IdleTimeout: time.Minute, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	return s
}

// Identify gives the settings with which the node calls its manager, and the cluster's authority in DER.
func (s *Server) Identify(node *tls.Config, ca []byte) {
	s.identity.Store(&identity{ca: ca, config: auth.ShowAs(node, &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: node.RootCAs, SessionTicketsDisabled: true,
	})})
}

// Serve takes connections in the background, after Identify and until Close.
func (s *Server) Serve(listener net.Listener) {
	s.serving.Go(func() {
		defer listener.Close()
		if err := s.http.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			s.http.ErrorLog.Print(err)
		}
	})
}

// Close ends the streams. The host gets no call after it.
func (s *Server) Close() {
	s.mu.Lock()
	close(s.closed)
	s.alarm.Stop()
	s.mu.Unlock()
	_ = s.http.Close()
	s.serving.Wait()
}

// Changed takes a step.
func (s *Server) Changed() { s.Update(func(*Node) {}) }

// Update lets change call the node, and then takes a step.
func (s *Server) Update(change func(*Node)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.closed:
		return
	default:
	}
	change(s.node)
	if s.node.Busy() {
		s.watch(s.host.Changed())
	}
	if due := s.node.Step(time.Now()); due.IsZero() {
		s.alarm.Stop()
	} else {
		s.alarm.Reset(time.Until(due))
	}
	s.host.SetLevels(s.node.Queued(), s.node.Held())
	for stream, news := range s.streams {
		if stream.HasNews() || stream.Err() != nil {
			sleep.Wake(news)
		}
	}
}

// watch takes a step when the channel is closed. The caller holds mu.
func (s *Server) watch(changed <-chan struct{}) {
	if changed == s.watched {
		return
	}
	s.watched = changed
	s.serving.Go(func() {
		select {
		case <-changed:
			s.Changed()
		case <-s.closed:
		}
	})
}

type placeStream = connect.BidiStream[proxyv1.PlaceRequest, proxyv1.PlaceResponse]

// Place implements PlacementService.
func (s *Server) Place(ctx context.Context, wire *placeStream) error {
	stream, news, heard := &Stream{}, make(chan struct{}, 1), make(chan error, 1)
	s.Update(func(*Node) { s.streams[stream] = news })
	defer s.Update(func(n *Node) {
		delete(s.streams, stream)
		n.Close(stream)
	})
	// Its Receive fails once this call has returned.
	go func() { heard <- s.receive(ctx.Value(callerKey{}).([]byte), stream, wire) }()
	for {
		select {
		case err := <-heard:
			return err
		case <-news:
		}
		s.mu.Lock()
		response, err := s.node.Take(stream), stream.Err()
		s.mu.Unlock()
		if err != nil {
			return connect.NewError(connect.CodeAborted, err)
		} else if response == nil {
			continue
		}
		if err := wire.Send(response); err != nil {
			return err
		}
	}
}

func (s *Server) receive(caller []byte, stream *Stream, wire *placeStream) error {
	for {
		request, err := wire.Receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		grants, err := Verify(s.identity.Load().ca, caller, request.Grants)
		if err == nil {
			s.Update(func(n *Node) {
				var orders Orders
				if s.streams[stream] == nil {
					err = errReplaced
				} else if orders, err = n.Hear(time.Now(), stream, grants, request.Wishes); len(orders.Starts)+len(orders.Stops) > 0 {
					s.host.Carry(orders)
				}
			})
		}
		if err != nil {
			return connect.NewError(connect.CodePermissionDenied, err)
		}
	}
}
