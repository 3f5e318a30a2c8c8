package manager

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
)

// pipes is a listener with no socket.
type pipes struct {
	net.Listener
	dialled chan net.Conn
}

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.dialled; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func TestTheLimitOnAStandbysConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		standby, listener := &Manager{ctx: ctx}, pipes{dialled: make(chan net.Conn)}
		standby.loop.Store(&loop{})
		go newFront(standby, listener, nil).run()
		defer func() { stop(); close(listener.dialled) }()
		dial := func() net.Conn {
			near, far := net.Pipe()
			listener.dialled <- far
			return near
		}
		for range 9999 {
			dial()
		}
		const handshake = 22 // the first byte of a TLS hello
		last := dial()
		if _, err := last.Write([]byte{handshake}); err != nil {
			t.Errorf("at the limit: %v", err)
		}
		if _, err := dial().Write([]byte{handshake}); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("past the limit: %v", err)
		}
	})
}
