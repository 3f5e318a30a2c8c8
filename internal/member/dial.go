package member

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// DialTimeout bounds the making of a connection.
	DialTimeout = 5 * time.Second
	// AnswerTimeout leaves time for a manager that every node reaches at once.
	AnswerTimeout = 30 * time.Second
	// A line is pinged after quietTime, and closed after idleTime without calls.
	quietTime = 10 * time.Second
	idleTime  = time.Minute
)

// LineURL is the base of a Line's requests. It names no host: the line has the addresses.
const LineURL = "https://line.heddle.internal"

func newTransport(config *tls.Config, dial func(ctx context.Context, network, address string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		Protocols: &http.Protocols{}, TLSClientConfig: config.Clone(), TLSHandshakeTimeout: AnswerTimeout, DisableCompression: true, DialContext: dial,
	}
}

// NewClient returns a client whose connections end with ctx. It speaks HTTP/1.1, which is cheaper for one call at a time.
func NewClient(ctx context.Context, config *tls.Config) *http.Client {
	transport := newTransport(config, func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: DialTimeout}).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { conn.Close() })
		}
		return conn, err
	})
	transport.Protocols.SetHTTP1(true)
	return &http.Client{Transport: transport}
}

// Line carries calls over one HTTP/2 connection, which it makes at need. Until Aim, they fail.
type Line struct {
	aim atomic.Pointer[aim]
}

type aim struct {
	transport *http.Transport
	addresses []string
	// life is that of every connection to those addresses.
	life context.Context
	end  context.CancelFunc
}

// Aim sends later calls to whichever of the addresses takes a connection. If those are new, the calls under way
// fail, since they may be waiting on a leader that is paused. It is for one goroutine.
func (l *Line) Aim(config *tls.Config, addresses ...string) {
	a, old := &aim{addresses: addresses}, l.aim.Load()
	if old != nil && slices.Equal(old.addresses, addresses) {
		a.life, a.end = old.life, old.end
	} else {
		a.life, a.end = context.WithCancel(context.Background())
	}
	var turn atomic.Uint32
	a.transport = newTransport(config, func(_ context.Context, network, _ string) (conn net.Conn, err error) {
		for range addresses {
			at := turn.Load()
			if conn, err = (&net.Dialer{Timeout: DialTimeout}).DialContext(a.life, network, addresses[int(at)%len(addresses)]); err == nil {
				return &boundConn{conn, context.AfterFunc(a.life, func() { conn.Close() })}, nil
			}
			turn.CompareAndSwap(at, at+1)
		}
		return nil, err
	})
	a.transport.Protocols.SetHTTP2(true)
	a.transport.IdleConnTimeout, a.transport.HTTP2 = idleTime, &http.HTTP2Config{SendPingTimeout: quietTime, PingTimeout: quietTime}
	if l.aim.Store(a); old == nil {
		return
	}
	if old.transport.CloseIdleConnections(); old.life != a.life {
		old.end()
	}
}

// boundConn is closed with a context, which forgets it if it is closed before.
type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c *boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}

// Do sends one request.
func (l *Line) Do(request *http.Request) (*http.Response, error) {
	a := l.aim.Load()
	if a == nil {
		return nil, errors.New("not connected to the cluster")
	}
	return a.transport.RoundTrip(request)
}

// Close ends the connection.
func (l *Line) Close() {
	if old := l.aim.Swap(nil); old != nil {
		old.transport.CloseIdleConnections()
		old.end()
	}
}
