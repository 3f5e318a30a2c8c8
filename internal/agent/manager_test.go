package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/duplex"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1/agentv1connect"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1/proxyv1connect"
)

// patience is how long a test waits for what should come at once.
const patience = 30 * time.Second

// fakeManager serves one node. Like the real one, it launches again what a hello lacks.
type fakeManager struct {
	t         testing.TB
	authority *auth.Authority
	address   string

	mu      sync.Mutex
	changed chan struct{}
	// key is the public key of the node, or nil if it has not joined or was removed.
	key         []byte
	joinKeys    [][]byte
	dropJoins   int
	heartbeat   time.Duration
	silent      bool
	hellos      []*agentv1.Hello
	orders      chan *agentv1.SessionResponse
	end         context.CancelFunc
	expected    map[string]*agentv1.Launch
	reports     map[string]*agentv1.Report
	answers     map[uint64]*agentv1.Answer
	lastCall    uint64
	prepared    map[uint64]*agentv1.Prepared
	lastPrepare uint64
	// exits has the attempts in the order in which their ends were reported.
	exits []string
	// load is the newest, and pressedAt what it said when each attempt's end came.
	load      *agentv1.Load
	pressedAt map[string]bool
}

type peerKey struct{}

func newFakeManager(t testing.TB) *fakeManager {
	m := &fakeManager{
		t: t, changed: make(chan struct{}), heartbeat: 5 * time.Second, end: func() {},
		expected: map[string]*agentv1.Launch{}, reports: map[string]*agentv1.Report{}, answers: map[uint64]*agentv1.Answer{},
		prepared: map[uint64]*agentv1.Prepared{}, pressedAt: map[string]bool{},
	}
	certificate, key, err := auth.NewAuthority("test", time.Now())
	check(t, err)
	m.authority, err = auth.LoadAuthority(certificate, key)
	check(t, err)
	handler := http.NewServeMux()
	handler.Handle(agentv1connect.NewAgentServiceHandler(m))
	handler.Handle(proxyv1connect.NewTokenServiceHandler(fakeTokens{}))
	handler.Handle(heddlev1connect.NewMasterServiceHandler(fakeMasters{}))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, key, _ := auth.PeerNode(r.TLS)
		duplex.Handler(agentv1connect.AgentServiceSessionProcedure, handler).ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), peerKey{}, key)))
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.TLS, err = m.authority.ServerTLS([]string{"127.0.0.1"}, time.Now())
	check(t, err)
	server.TLS.NextProtos = []string{"h2", "http/1.1"}
	server.StartTLS()
	t.Cleanup(server.Close)
	m.address = server.Listener.Addr().String()
	return m
}

func (m *fakeManager) token(secret string) string {
	return auth.JoinToken{Managers: []string{m.address}, Pin: m.authority.Pin(), Secret: secret}.Text()
}

func (m *fakeManager) change(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
	close(m.changed)
	m.changed = make(chan struct{})
}

// await runs holds under the lock, after each change, until it is true.
func (m *fakeManager) await(what string, holds func() bool) {
	m.t.Helper()
	for deadline := time.After(patience); ; {
		m.mu.Lock()
		ok, changed := holds(), m.changed
		m.mu.Unlock()
		if ok {
			return
		}
		select {
		case <-changed:
		case <-deadline:
			m.t.Fatalf("the manager never saw %s", what)
		}
	}
}

func (m *fakeManager) Join(_ context.Context, request *agentv1.JoinRequest) (response *agentv1.JoinResponse, err error) {
	if request.Secret == "expired" {
		return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("the join token expired"))
	}
	response = &agentv1.JoinResponse{Ca: m.authority.DER()}
	if len(request.ProxyHosts) > 0 {
		response.Certificate, err = m.authority.SignProxy(request.Name, request.ProxyHosts, request.PublicKey, time.Now())
		return response, err
	}
	response.Certificate, err = m.authority.SignNode(request.Name, request.PublicKey, time.Now())
	m.change(func() {
		m.key, m.joinKeys = request.PublicKey, append(m.joinKeys, request.PublicKey)
		if m.dropJoins > 0 {
			m.dropJoins--
			err = connect.NewError(connect.CodeUnavailable, errors.New("the answer was lost"))
		}
	})
	return response, err
}

func (m *fakeManager) Session(ctx context.Context, stream *connect.BidiStream[agentv1.SessionRequest, agentv1.SessionResponse]) error {
	if err := stream.Send(nil); err != nil {
		return err
	}
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	orders := make(chan *agentv1.SessionResponse, 10_000)
	var heartbeats <-chan time.Time
	m.change(func() {
		if !bytes.Equal(ctx.Value(peerKey{}).([]byte), m.key) {
			err = connect.NewError(connect.CodeUnauthenticated, errors.New("no such node"))
			return
		}
		m.end()
		m.end, m.orders, m.hellos = end, orders, append(m.hellos, first.Hello)
		if !m.silent {
			heartbeats = time.Tick(m.heartbeat)
		}
		m.load = first.Load
		orders <- m.welcome(first.Hello)
	})
	if err != nil {
		return err
	}
	go func() {
		defer end()
		for request, err := stream.Receive(); err == nil; request, err = stream.Receive() {
			m.change(func() { m.take(request) })
		}
	}()
	for err == nil {
		select {
		case order := <-orders:
			err = stream.Send(order)
		case <-heartbeats:
			err = stream.Send(&agentv1.SessionResponse{})
		case <-ctx.Done():
			return connect.NewError(connect.CodeUnavailable, errors.New("the session was ended"))
		}
	}
	return err
}

func (m *fakeManager) welcome(hello *agentv1.Hello) *agentv1.SessionResponse {
	m.take(&agentv1.SessionRequest{Reports: hello.Reports})
	known := map[string]bool{}
	for _, report := range hello.Reports {
		known[formatID(report.Key)] = true
	}
	response := &agentv1.SessionResponse{Welcome: &agentv1.Welcome{Heartbeat: durationpb.New(m.heartbeat)}}
	for id, launch := range m.expected {
		if !known[id] {
			response.Launches = append(response.Launches, launch)
		}
	}
	return response
}

func (m *fakeManager) take(request *agentv1.SessionRequest) {
	if request.Load != nil {
		m.load = request.Load
	}
	for _, report := range request.Reports {
		id := formatID(report.Key)
		if earlier := m.reports[id].GetExit(); earlier == nil {
			if m.reports[id] = report; report.Exit != nil {
				m.exits, m.pressedAt[id] = append(m.exits, id), m.load.GetPressed()
			}
		} else if report.Exit != nil && earlier.Cause != report.Exit.Cause {
			m.t.Errorf("attempt %s ended as %v, and then as %v", id, earlier, report.Exit)
		}
	}
	for _, answer := range request.Answers {
		m.answers[answer.Id] = answer
	}
	for _, answer := range request.Prepared {
		if m.prepared[answer.Id] != nil {
			m.t.Errorf("the preparation %d was answered twice", answer.Id)
		}
		m.prepared[answer.Id] = answer
	}
}

func (m *fakeManager) send(order *agentv1.SessionResponse) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.orders <- order
}

// launch sends a launch of one task.
func (m *fakeManager) launch(launch *agentv1.Launch) *agentv1.AttemptKey {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := launch.Tasks[0].Key
	m.expected[formatID(key)] = launch
	m.orders <- &agentv1.SessionResponse{Launches: []*agentv1.Launch{launch}}
	return key
}

// prepare sends a preparation, and returns its id.
func (m *fakeManager) prepare(port bool, launches ...*agentv1.Launch) uint64 {
	request := proto.CloneOf(&agentv1.Prepare{Port: port, Launches: launches})
	m.change(func() { m.lastPrepare++; request.Id = m.lastPrepare })
	m.send(&agentv1.SessionResponse{Prepares: []*agentv1.Prepare{request}})
	return request.Id
}

func (m *fakeManager) awaitPrepared(id uint64) (answer *agentv1.Prepared) {
	m.t.Helper()
	m.await("the answer to a preparation", func() bool { answer = m.prepared[id]; return answer != nil })
	return answer
}

// wantReady returns the port of a preparation that must succeed.
func (m *fakeManager) wantReady(id uint64) int32 {
	m.t.Helper()
	answer := m.awaitPrepared(id)
	if answer.Failure != "" {
		m.t.Fatalf("the preparation failed: %v", answer)
	}
	return answer.Port
}

func (m *fakeManager) abandon(id uint64) { m.send(&agentv1.SessionResponse{Abandons: []uint64{id}}) }

func (m *fakeManager) stop(key *agentv1.AttemptKey, cause string, grace time.Duration) {
	m.send(&agentv1.SessionResponse{Stops: []*agentv1.Stop{{Key: key, Cause: cause, Grace: durationpb.New(grace)}}})
}

func (m *fakeManager) forget(key *agentv1.AttemptKey) {
	m.change(func() { delete(m.expected, formatID(key)) })
	m.send(&agentv1.SessionResponse{Forgets: []*agentv1.AttemptKey{key}})
}

func (m *fakeManager) awaitReport(key *agentv1.AttemptKey, what string, holds func(*agentv1.Report) bool) (report *agentv1.Report) {
	m.t.Helper()
	m.await(what+" of "+formatID(key), func() bool {
		report = m.reports[formatID(key)]
		return report != nil && holds(report)
	})
	return report
}

func (m *fakeManager) awaitAck(key *agentv1.AttemptKey) {
	m.t.Helper()
	m.awaitReport(key, "a report", func(*agentv1.Report) bool { return true })
}

func (m *fakeManager) awaitOutput(key *agentv1.AttemptKey) {
	m.t.Helper()
	m.awaitReport(key, "output", (*agentv1.Report).GetHasOutput)
}

func (m *fakeManager) awaitExit(key *agentv1.AttemptKey) *agentv1.Exit {
	m.t.Helper()
	return m.awaitReport(key, "the exit", func(r *agentv1.Report) bool { return r.Exit != nil }).Exit
}

// wantExit waits for an exit with this cause and code. A code of -1 is none.
func (m *fakeManager) wantExit(key *agentv1.AttemptKey, cause string, code int32) *agentv1.Exit {
	m.t.Helper()
	exit := m.awaitExit(key)
	if exit.Cause != cause || (exit.Code == nil) != (code < 0) || code >= 0 && *exit.Code != code {
		m.t.Fatalf("attempt %s ended as {%v}, want cause %s and code %d; its output: %q", formatID(key), exit, cause, code, m.output(key))
	}
	return exit
}

func (m *fakeManager) sessions() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.hellos)
}

// awaitHello returns the first hello after the given number of sessions.
func (m *fakeManager) awaitHello(after int) (hello *agentv1.Hello) {
	m.t.Helper()
	m.await("a hello", func() bool {
		if len(m.hellos) > after {
			hello = m.hellos[after]
		}
		return hello != nil
	})
	return hello
}

// call sends a call, and returns a function that waits for its answer.
func (m *fakeManager) call(call *agentv1.Call) func() *agentv1.Answer {
	call = proto.CloneOf(call)
	m.change(func() { m.lastCall++; call.Id = m.lastCall })
	m.send(&agentv1.SessionResponse{Calls: []*agentv1.Call{call}})
	return func() (answer *agentv1.Answer) {
		m.t.Helper()
		m.await("an answer", func() bool { answer = m.answers[call.Id]; return answer != nil })
		return answer
	}
}

func (m *fakeManager) readLog(key *agentv1.AttemptKey, offset int64, wait bool) func() *agentv1.Answer {
	return m.call(&agentv1.Call{Key: key, Request: &agentv1.Call_ReadLog{ReadLog: &heddlev1.ReadLogRequest{Offset: offset, Wait: wait}}})
}

func (m *fakeManager) writeInput(key *agentv1.AttemptKey, offset int, data string, eof bool) func() *agentv1.Answer {
	request := &heddlev1.WriteInputRequest{Offset: int64(offset), Data: []byte(data), Eof: eof}
	return m.call(&agentv1.Call{Key: key, Request: &agentv1.Call_WriteInput{WriteInput: request}})
}

func text(page *heddlev1.ReadLogResponse) string {
	var all []byte
	for _, chunk := range page.GetChunks() {
		all = append(all, chunk.Data...)
	}
	return string(all)
}

// output follows an attempt's log to its end.
func (m *fakeManager) output(key *agentv1.AttemptKey) (all string) {
	m.t.Helper()
	for page := (&heddlev1.ReadLogResponse{}); !page.Done; all += text(page) {
		answer := m.readLog(key, page.NextOffset, true)()
		if page = answer.GetReadLog(); page == nil {
			m.t.Fatalf("reading the log of %s: %v", formatID(key), answer)
		}
	}
	return all
}
