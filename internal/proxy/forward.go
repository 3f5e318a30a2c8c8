package proxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/member"
)

// forwarder ends every chain. It swaps the manager's token in, so no interceptor sees that.
type forwarder struct{ *Proxy }

func (f forwarder) intercept(ctx context.Context, c *call) (proto.Message, error) {
	f.mu.Lock()
	a := f.attempt(c.caller, time.Time{})
	f.mu.Unlock()
	for refused := ""; ; {
		token, err := f.managerToken(ctx, a, refused)
		if err != nil {
			return nil, err
		}
		response, err := f.routes[c.procedure].send(ctx, c, token)
		_, stale := member.Refusal(err, connect.CodeUnauthenticated)
		switch {
		case err == nil:
			return response, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case !stale || refused != "":
			return nil, relay(err)
		}
		refused = token
	}
}

// relay turns the failure of a call to the manager into the task's answer.
func relay(err error) error {
	var answer *connect.Error
	switch {
	case !errors.As(err, &answer) || !connect.IsWireError(err):
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("the proxy cannot reach the manager: %s; try again", err.Error()))
	case answer.Code() == connect.CodeUnauthenticated:
		// The task's own token is good, so reading it again would not help.
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("the manager does not accept the proxy: %s", answer.Message()))
	}
	// The answer's other headers belong to the proxy's own exchange.
	relayed := connect.NewError(answer.Code(), errors.New(answer.Message()))
	if after := answer.Meta().Get(heddlev1.RetryAfterHeader); after != "" {
		relayed.Meta().Set(heddlev1.RetryAfterHeader, after)
	}
	for _, detail := range answer.Details() {
		relayed.AddDetail(detail)
	}
	return relayed
}

// inDoubt reports whether a call that failed may have taken effect, and is worth repeating.
func inDoubt(err error) bool {
	switch connect.CodeOf(err) {
	case connect.CodeUnavailable, connect.CodeUnknown, connect.CodeCanceled, connect.CodeDeadlineExceeded, connect.CodeInternal:
		return true
	}
	return false
}

// passing reports whether a call that failed is worth repeating as it is.
func passing(err error) bool {
	var answer *connect.Error
	return inDoubt(err) || errors.As(err, &answer) && answer.Meta().Get(heddlev1.RetryAfterHeader) != ""
}

// isGone reports whether the manager has answered that an attempt is no longer this proxy's to serve.
func isGone(err error) bool {
	_, gone := member.Refusal(err, connect.CodeAborted, connect.CodePermissionDenied, connect.CodeNotFound)
	return gone
}
