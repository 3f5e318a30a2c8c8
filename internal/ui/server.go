package ui

import (
	"context"
	"embed"
	"fmt"
	"iter"
	"net"
	"net/http"
	"time"

	"github.com/heddle-scheduler/heddle/client"
)

//go:embed static
var static embed.FS

// Server is one user's view.
type Server struct {
	client   *client.Client
	listener net.Listener
	gate     *gate
	http     *http.Server
}

// Listen takes an address, which must be on loopback. The caller must close the server.
func Listen(c *client.Client, address string) (*Server, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("%q is not HOST:PORT, such as 127.0.0.1:8420", address)
	} else if !isLoopback(host) {
		return nil, fmt.Errorf("%q is not on loopback, and the view acts as you, without TLS; from another machine, reach it with ssh -L", address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another port, or 0 for any that is free", err)
	}
	s := &Server{client: c, listener: listener, gate: newGate()}
	s.http = &http.Server{Handler: s.gate.guard(s.routes()), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	return s, nil
}

// routes keeps all pages at one depth, so that every link can be relative. Ids go in the query, since a router's have slashes.
func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", s.page("Cluster", s.clusterPage))
	mux.Handle("GET /node", s.page("Cluster", s.nodePage))
	mux.Handle("GET /queues", s.page("Queues", s.queuesPage))
	mux.Handle("GET /jobs", s.page("Jobs", s.jobsPage))
	mux.Handle("GET /job", s.page("Jobs", s.jobPage))
	mux.Handle("GET /partners", s.page(partnersSection, s.partnersPage))
	mux.HandleFunc("GET /log", s.serveLog)
	mux.HandleFunc("GET /log.txt", s.downloadLog)
	mux.HandleFunc("POST /cancel", s.cancelJob)
	mux.Handle("GET /static/", http.FileServerFS(static))
	return mux
}

// Serve serves until the context ends. It yields a link that works once, and another whenever that has been used.
func (s *Server) Serve(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		failed := make(chan error, 1)
		go func() { failed <- s.http.Serve(s.listener) }()
		for yield("http://"+s.listener.Addr().String()+s.gate.invite(), nil) {
			select {
			case <-s.gate.entered:
			case <-ctx.Done():
				return
			case err := <-failed:
				yield("", err)
				return
			}
		}
	}
}

// Close drops every connection.
func (s *Server) Close() {
	s.http.Close()
	s.listener.Close()
}
