package duplex

import (
	"encoding/binary"
	"io"
	"net/http"
	"time"
)

const (
	// twoWay is the version of HTTP that Connect takes as a promise that both sides can speak at once.
	twoWay = 2
	// prefixBytes is what comes before each message of a stream: a byte of flags, and the length.
	prefixBytes = 5
)

// Handler lets the calls of one path be two-way over HTTP/1.1 too.
func Handler(path string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Without Close, the server would read the body to its end after the handler, for the sake of a next request.
		if r.URL.Path == path && r.ProtoMajor < twoWay && r.Close {
			if control := http.NewResponseController(w); control.EnableFullDuplex() == nil {
				// Closing a body waits for a read in progress. The server breaks that off first, and Connect would not.
				r = r.WithContext(r.Context())
				r.ProtoMajor, r.Body = twoWay, io.NopCloser(r.Body)
				defer func() { _ = control.SetReadDeadline(time.Unix(1, 0)) }()
			}
		}
		next.ServeHTTP(w, r)
	})
}

// Client is the other side of Handler.
type Client struct {
	HTTP *http.Client
	Path string
}

// Do sends one request.
func (c Client) Do(request *http.Request) (*http.Response, error) {
	if request.URL.Path != c.Path {
		return c.HTTP.Do(request)
	}
	request = request.WithContext(request.Context())
	request.Close, request.Body = true, &wholeMessages{ReadCloser: request.Body}
	response, err := c.HTTP.Do(request)
	if err == nil {
		response.ProtoMajor = twoWay
	}
	return response, err
}

// wholeMessages reads a stream's prefixes together with their messages. Connect writes the two
// apart, and the transport sends whatever one read returns, so the server would be woken twice for each.
type wholeMessages struct {
	io.ReadCloser
	// left is what remains of a message that was too large for one read.
	left int
}

func (w *wholeMessages) Read(p []byte) (n int, err error) {
	if w.left == 0 {
		if len(p) < prefixBytes {
			return 0, io.ErrShortBuffer
		}
		if n, err = io.ReadFull(w.ReadCloser, p[:prefixBytes]); err != nil {
			return n, err
		}
		w.left = int(binary.BigEndian.Uint32(p[1:]))
	}
	more, err := io.ReadFull(w.ReadCloser, p[n:min(n+w.left, len(p))])
	w.left -= more
	return n + more, err
}
