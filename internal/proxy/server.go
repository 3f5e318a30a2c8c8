package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/api/heddle/v1/heddlev1connect"
	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/strictjson"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
)

const (
	maxRequestBytes = 1 << 20
	maxHeaderBytes  = 16 << 10
)

func (p *Proxy) taskMux() *http.ServeMux {
	mux, refusals := http.NewServeMux(), connect.NewErrorWriter(strictjson.Option())
	for procedure, route := range p.routes {
		mux.Handle(procedure, p.bearersOnly(route.handler(p), refusals))
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		_ = refusals.Write(w, r, connect.NewError(connect.CodeUnimplemented,
			fmt.Errorf("a proxy serves only the calls of %s and %s, a task's own ResizeTask and RestartTask, and a guest's ReadLog, WriteInput and ResizeTerminal, and %.100q is none of them",
				heddlev1connect.MasterServiceName, heddlev1connect.CoordinationServiceName, r.URL.Path)))
	})
	return mux
}

func (p *Proxy) serve(listener net.Listener, config *tls.Config, handler http.Handler) {
	p.server = &http.Server{
		Handler: handler, TLSConfig: config, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute,
		ErrorLog: slog.NewLogLogger(p.log.Handler(), slog.LevelDebug),
	}
	p.spawn(func() {
		defer listener.Close()
		if err := p.server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			p.log.Error("the proxy has stopped serving", "error", err)
		}
	})
}

type bearerKey struct{}

// bearersOnly checks the token before the request's body is read.
func (p *Proxy) bearersOnly(handler http.Handler, refusals *connect.ErrorWriter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := p.authenticate(r.Header.Get("Authorization"))
		if err != nil {
			p.metrics.calls.CountStranger()
			_ = refusals.Write(w, r, connect.NewError(connect.CodeUnauthenticated, err))
			return
		}
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), bearerKey{}, caller)))
	})
}

func (p *Proxy) authenticate(header string) (bearer, error) {
	token := auth.BearerToken(header)
	if token == "" {
		return bearer{}, errors.New(`the call has no token; send "Authorization: Bearer" with the content of $HEDDLE_TOKEN_FILE`)
	}
	return p.keys.check(token, time.Now())
}

func (p *Proxy) handle(ctx context.Context, procedure string, request proto.Message) (proto.Message, error) {
	caller := ctx.Value(bearerKey{}).(bearer)
	if err := checkScope(caller.Job, request); err != nil {
		return nil, err
	}
	chain, err := p.chainFor(caller, isMasters(request))
	if err != nil {
		return nil, err
	}
	c := &call{procedure: procedure, caller: caller.Attempt, request: request, header: http.Header{}}
	if span := telemetry.ContextOf(ctx); span.Valid() {
		c.header.Set(telemetry.Header, span.String())
	}
	return chain.intercept(ctx, c)
}
