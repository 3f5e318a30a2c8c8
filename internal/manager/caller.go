package manager

import (
	"context"
	"crypto/tls"
	"net/http"
	"sync"
	"time"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
	"github.com/heddle-scheduler/heddle/internal/telemetry"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

// caller is what a request says of who sent it.
type caller struct {
	token        string
	tls          *tls.ConnectionState
	traceContext string
	// pass is set once the token has proved to be a peer's. The header says for whom that calls.
	pass   *auth.Pass
	header http.Header
	// abort fails the request's blocked reads and writes. It does nothing once the handler has returned.
	abort func()
}

type callerKey struct{}

func withCaller(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var mu sync.Mutex
		control := http.NewResponseController(w)
		defer func() {
			mu.Lock()
			defer mu.Unlock()
			control = nil
		}()
		c := &caller{tls: r.TLS, header: r.Header, traceContext: traceContextOf(r.Header.Get(telemetry.Header)), abort: func() {
			mu.Lock()
			defer mu.Unlock()
			if control != nil {
				_, _ = control.SetReadDeadline(time.Unix(1, 0)), control.SetWriteDeadline(time.Unix(1, 0))
			}
		}}
		c.token = auth.BearerToken(r.Header.Get("Authorization"))
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, c)))
	})
}

// traceContextOf returns a valid traceparent, or "".
func traceContextOf(text string) string { return trace.Parse(text).String() }

func callerOf(ctx context.Context) *caller { return ctx.Value(callerKey{}).(*caller) }

// asUser runs f in the loop for the request's user. The token is checked there,
// at each use, so a revocation also ends what is under way.
func asUser[T any](ctx context.Context, l *loop, f func(*core.Core, time.Time, *core.User) (T, error)) (T, error) {
	who := callerOf(ctx)
	digest := auth.DigestOf(who.token)
	return do(ctx, l, func(now time.Time) (result T, err error) {
		var user *core.User
		if who.pass != nil {
			user, err = l.core.Visitor(who.pass, who.header.Get(auth.UserHeader))
		} else {
			user, err = l.core.Authenticate(digest)
		}
		if err != nil {
			return result, err
		}
		return f(l.core, now, user)
	})
}
