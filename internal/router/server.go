package router

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/strictjson"
)

// These are a manager's.
const (
	maxRequestBytes = 4 << 20
	maxOpenBytes    = 16 << 10
	maxStreams      = 20_000
)

// caller is a user, with the view in which their call is answered.
type caller struct {
	*user
	*view
	token string
}

type callerKey struct{}

func callerOf(ctx context.Context) *caller { return ctx.Value(callerKey{}).(*caller) }

func (r *Router) newServer(tlsConfig *tls.Config) *http.Server {
	public := connect.WithHandlerOptions(connect.WithReadMaxBytes(maxRequestBytes), connect.WithCompressMinBytes(maxRequestBytes), strictjson.Option())
	mux, all, refusals := http.NewServeMux(), routes(), connect.NewErrorWriter(public)
	var services []string
	for name, method := range publicMethods() {
		if route, ok := all[name]; ok {
			mux.Handle(procedureOf(method), r.usersOnly(r.handler(method, route, public), refusals))
		}
		services = append(services, string(method.Parent().FullName()))
	}
	services = slices.Compact(services)
	limited := connect.WithReadMaxBytes(maxOpenBytes)
	mux.Handle(grpchealth.NewHandler(grpchealth.NewStaticChecker(services...), limited))
	reflector := grpcreflect.NewStaticReflector(append(services, grpchealth.HealthV1ServiceName)...)
	mux.Handle(grpcreflect.NewHandlerV1(reflector, limited))
	mux.Handle(grpcreflect.NewHandlerV1Alpha(reflector, limited))
	return &http.Server{
		Handler: mux, TLSConfig: tlsConfig, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute,
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: maxStreams, SendPingTimeout: time.Minute},
		ErrorLog: slog.NewLogLogger(r.config.Log.Handler(), slog.LevelDebug),
	}
}

func (r *Router) handler(method protoreflect.MethodDescriptor, route route, public connect.HandlerOption) http.Handler {
	procedure := procedureOf(method)
	options := connect.WithHandlerOptions(public, connect.WithRequestInitializer(holding(method.Input())))
	switch {
	case method.IsStreamingClient():
		return connect.NewBidiStreamHandler(procedure, func(ctx context.Context, _ *connect.BidiStream[message, message]) error {
			// No such call is relayed, so its route is a refusal.
			_, err := route.to(callerOf(ctx).view, nil)
			return err
		}, options, connect.WithInterceptors(r.calls))
	case method.IsStreamingServer():
		return connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, request *message, stream *connect.ServerStream[message]) error {
			who := callerOf(ctx)
			c, err := route.to(who.view, request.Message)
			if err != nil {
				return err
			}
			return r.relay(ctx, who, c, request.Message, stream)
		}, options, connect.WithInterceptors(r.calls))
	}
	return connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, request *message) (*message, error) {
		who := callerOf(ctx)
		if route.answer != nil {
			response, err := route.answer(r, ctx, who, request.Message)
			return &message{response}, err
		}
		c, err := route.to(who.view, request.Message)
		if err != nil {
			return nil, err
		}
		response, err := r.forward(ctx, who, c, request.Message)
		return &message{response}, err
	}, options, connect.WithInterceptors(connect.UnaryInterceptorFunc(r.observe)))
}

// observe shows the telemetry each request as its own type, by which that knows the calls that wait.
func (r *Router) observe(next connect.UnaryFunc) connect.UnaryFunc {
	observed := r.calls.WrapUnary(func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		return next(ctx, request.(unwrapped).AnyRequest)
	})
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		return observed(ctx, unwrapped{request})
	}
}

type unwrapped struct{ connect.AnyRequest }

func (u unwrapped) Any() any { return u.AnyRequest.Any().(*message).Message }

// usersOnly turns a stranger away before the body is read.
func (r *Router) usersOnly(handler http.Handler, refusals *connect.ErrorWriter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		who, err := r.authenticate(request)
		if err != nil {
			r.calls.CountStranger()
			_ = refusals.Write(w, request, err) // It fails only if the caller has gone.
			return
		}
		handler.ServeHTTP(w, request.WithContext(context.WithValue(request.Context(), callerKey{}, who)))
	})
}

// authenticate looks for an unknown token in a fresh directory, so that a new one works at once.
func (r *Router) authenticate(request *http.Request) (*caller, error) {
	token := auth.BearerToken(request.Header.Get("Authorization"))
	if token == "" {
		return nil, errBadToken()
	}
	v, digest := r.view.Load(), string(auth.DigestOf(token))
	if v.users[digest] == nil {
		select {
		case <-r.refetch():
		case <-time.After(patience):
			return nil, errUnchecked(v.own, noAnswer)
		}
		v = r.view.Load()
	}
	if u := v.users[digest]; u != nil {
		return &caller{user: u, view: v, token: token}, nil
	} else if why := v.own.down(); why != "" {
		return nil, errUnchecked(v.own, why)
	}
	return nil, errBadToken()
}

func errUnchecked(own *cluster, why string) error {
	return refuse(connect.CodeUnavailable, "the router does not know the token, and cannot ask cluster %s about it: %s", own.name, why)
}

func errBadToken() error {
	return refuse(connect.CodeUnauthenticated, "the token is missing, unknown or revoked; ask an admin for a new configuration")
}
