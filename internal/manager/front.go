package manager

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/internal/member"
)

const (
	// holdTime is how long a connection may wait for there to be a leader.
	holdTime = 15 * time.Second
	// redialLeader is the pause after a leader that does not take a connection, which mostly ends early, with its lease.
	redialLeader = 500 * time.Millisecond
	// maxPassing bounds the connections that a standby holds or passes on.
	maxPassing = 10_000
)

// front is the manager's port. A standby passes each connection on to the leader as bytes, so that
// any manager's address works for any caller, and TLS and its certificates stay end to end.
type front struct {
	net.Listener
	manager  *Manager
	tls      *tls.Config
	accepted chan accepted
	passing  chan struct{}
	// turns has a place for each handshake that may use a core.
	turns  chan struct{}
	routes sync.WaitGroup
}

type accepted struct {
	conn net.Conn
	err  error
}

func newFront(m *Manager, listener net.Listener, config *tls.Config) *front {
	return &front{
		Listener: listener, manager: m, tls: config, accepted: make(chan accepted),
		passing: make(chan struct{}, maxPassing), turns: make(chan struct{}, max(runtime.GOMAXPROCS(0)-1, 1)),
	}
}

// Accept returns the next connection that this manager serves itself, under TLS.
func (f *front) Accept() (net.Conn, error) {
	select {
	case a := <-f.accepted:
		return a.conn, a.err
	case <-f.manager.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (f *front) keep(conn net.Conn, err error) {
	select {
	case f.accepted <- accepted{conn, err}:
	case <-f.manager.ctx.Done():
		if conn != nil {
			conn.Close()
		}
	}
}

// run returns when the manager has stopped and the listener is closed. The server paces it after an error.
func (f *front) run() {
	defer f.routes.Wait()
	for f.manager.ctx.Err() == nil {
		conn, err := f.Listener.Accept()
		if err != nil {
			f.keep(nil, err)
			continue
		}
		if f.manager.Leads() {
			f.routes.Go(func() { f.greet(conn) })
			continue
		}
		select {
		case f.passing <- struct{}{}:
			f.routes.Go(func() {
				defer func() { <-f.passing }()
				if hello, mine := f.route(conn); mine {
					f.routes.Go(func() { f.greet(&replayed{conn, hello}) })
				} else {
					conn.Close()
				}
			})
		default:
			conn.Close()
		}
	}
}

// route returns when the connection has ended, or turns out to be this manager's own.
func (f *front) route(conn net.Conn) (hello []byte, mine bool) {
	m := f.manager
	defer context.AfterFunc(m.ctx, func() { conn.Close() })()
	waiting, cancel := context.WithTimeout(m.ctx, holdTime)
	defer cancel()
	hello, pass := readHello(waiting, conn)
	for pass && waiting.Err() == nil {
		changed := m.changed.Next()
		if m.Leads() {
			break
		}
		if leader := m.Managers()[0]; leader != m.address && f.passOn(waiting, conn, hello, leader) {
			return nil, false
		}
		select {
		case <-changed:
		case <-time.After(redialLeader):
		case <-waiting.Done():
		}
	}
	return hello, waiting.Err() == nil
}

// passOn relays until either side ends, or another manager leads. It reports false if the leader
// never answered: the caller has then seen nothing, and its hello is as good for the next leader.
func (f *front) passOn(waiting context.Context, conn net.Conn, hello []byte, leader string) bool {
	term, cancel := f.manager.whileLeader(leader)
	defer cancel()
	answered := context.AfterFunc(waiting, cancel)
	defer answered()
	far, err := (&net.Dialer{}).DialContext(term, "tcp", leader)
	if err != nil {
		return false
	}
	context.AfterFunc(term, func() { far.Close() })
	if _, err := far.Write(hello); err != nil {
		return false
	}
	if _, err := io.CopyN(conn, far, 1); err != nil {
		return false
	}
	answered()
	f.routes.Go(func() {
		defer cancel()
		_, _ = io.Copy(far, conn)
	})
	context.AfterFunc(term, func() { conn.Close() })
	_, _ = io.Copy(conn, far)
	return true
}

// whileLeader returns a context that ends when that manager no longer leads.
func (m *Manager) whileLeader(leader string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(m.ctx)
	go func() {
		defer cancel()
		for changed := m.changed.Next(); m.Managers()[0] == leader; changed = m.changed.Next() {
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}

// serverTLS has a certificate that names every manager's host, since a caller may have come through any of them.
func (m *Manager) serverTLS() (*tls.Config, error) {
	hosts := func() []string {
		hosts := []string{"localhost", "127.0.0.1", "::1"}
		for _, address := range m.Managers() {
			host, _, _ := net.SplitHostPort(address)
			hosts = append(hosts, host)
		}
		slices.Sort(hosts)
		return slices.Compact(hosts)
	}
	var mu sync.Mutex
	named := hosts()
	current, err := m.authority.RenewingTLS(named)
	if err != nil {
		return nil, err
	}
	config := current.Clone()
	config.NextProtos = []string{"h2", "http/1.1"}
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if now := hosts(); !slices.Equal(now, named) {
			next, err := m.authority.RenewingTLS(now)
			if err != nil {
				return nil, err
			}
			current, named = next, now
		}
		return current.GetCertificate(hello)
	}
	return config, nil
}

// readHello returns what it has read, and whether that is a TLS hello for the leader. This manager's server says what is wrong with any other.
func readHello(ctx context.Context, conn net.Conn) (hello []byte, pass bool) {
	overheard := &overheard{Conn: conn}
	_ = tls.Server(overheard, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		pass = !slices.Contains(info.SupportedProtos, member.DirectProtocol)
		return nil, errors.ErrUnsupported
	}}).HandshakeContext(ctx)
	return overheard.read.Bytes(), pass
}

// overheard keeps what is read, and drops what is written.
type overheard struct {
	net.Conn
	read bytes.Buffer
}

func (o *overheard) Read(p []byte) (int, error)  { return io.TeeReader(o.Conn, &o.read).Read(p) }
func (o *overheard) Write(p []byte) (int, error) { return len(p), nil }

// replayed puts back what was read from a connection.
type replayed struct {
	net.Conn
	unread []byte
}

func (r *replayed) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		r.unread = nil
		return r.Conn.Read(p)
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
