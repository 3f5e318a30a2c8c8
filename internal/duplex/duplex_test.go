package duplex

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const path = "/test.Service/Talk"

type word = wrapperspb.StringValue

// talk opens a stream to a handler. The channel is closed when the server has closed the connection.
func talk(t *testing.T, handle func(context.Context, *connect.BidiStream[word, word]) error) (*connect.BidiStreamForClientSimple[word, word], <-chan struct{}) {
	t.Helper()
	closed := make(chan struct{})
	server := httptest.NewUnstartedServer(Handler(path, connect.NewBidiStreamHandler(path, handle)))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			close(closed)
		}
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	stream, err := connect.NewClient[word, word](Client{server.Client(), path}, server.URL+path).CallBidiStreamSimple(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = stream.CloseRequest(), stream.CloseResponse() })
	return stream, closed
}

func TestBothSidesSpeakInTurnUntilAnError(t *testing.T) {
	stream, _ := talk(t, func(_ context.Context, s *connect.BidiStream[word, word]) error {
		for {
			heard, err := s.Receive()
			if err != nil {
				return err
			} else if heard.Value == "stop" {
				return connect.NewError(connect.CodeAborted, errors.New("as asked"))
			} else if err := s.Send(heard); err != nil {
				return err
			}
		}
	})
	for _, text := range []string{"a", "", strings.Repeat("long", 1<<20), "b"} {
		if err := stream.Send(wrapperspb.String(text)); err != nil {
			t.Fatal(err)
		}
		if echo, err := stream.Receive(); err != nil || echo.Value != text {
			t.Fatalf("%.20q came back as %.20q, %v", text, echo.GetValue(), err)
		}
	}
	_ = stream.Send(wrapperspb.String("stop"))
	if _, err := stream.Receive(); connect.CodeOf(err) != connect.CodeAborted {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestAHandlersEndFreesItsReaderAndItsConnectionFromASilentClient(t *testing.T) {
	read := make(chan struct{})
	_, closed := talk(t, func(_ context.Context, s *connect.BidiStream[word, word]) error {
		go func() {
			defer close(read)
			_, _ = s.Receive()
		}()
		return s.Send(wrapperspb.String("bye"))
	})
	for what, done := range map[string]<-chan struct{}{"reader": read, "connection": closed} {
		select {
		case <-done:
		case <-time.After(time.Minute):
			t.Errorf("the %s has outlived the handler", what)
		}
	}
}

func TestEachReadIsOneMessageOrAsMuchAsFits(t *testing.T) {
	reads := []string{"\x00\x00\x00\x00\x02hi", "\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x0dabc", "defghijk", "lm", "\x00\x00\x00\x00\x01!"}
	stream := &wholeMessages{ReadCloser: io.NopCloser(iotest.OneByteReader(strings.NewReader(strings.Join(reads, ""))))}
	buffer := make([]byte, 8)
	for _, want := range reads {
		if n, err := stream.Read(buffer); err != nil || string(buffer[:n]) != want {
			t.Fatalf("got %q, %v; want %q", buffer[:n], err, want)
		}
	}
	if _, err := stream.Read(buffer); !errors.Is(err, io.EOF) {
		t.Errorf("at the end, got %v", err)
	}
}
