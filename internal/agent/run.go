package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"time"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/member"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	firstBackoff = 20 * time.Millisecond
	maxBackoff   = time.Second
)

// Run joins the cluster if need be, and then keeps a session with its manager.
// It returns nil when ctx ends, and an error only if trying again could not help.
func (a *Agent) Run(ctx context.Context) error {
	follower := member.NewFollower(ctx, a.membership)
	backoff, complaint := firstBackoff, ""
	for {
		var config *tls.Config
		if a.membership.Joined() {
			var err error
			if config, err = a.membership.TLS(); err != nil {
				return err
			}
		}
		visit, began := follower.Next(config), time.Now()
		welcomed, err := a.visit(ctx, follower, visit)
		visit.End(nil)
		if member.IsFatal(err) {
			return err
		}
		if welcomed && time.Since(began) > backoff {
			backoff, complaint = firstBackoff, ""
		}
		if errors.Is(context.Cause(visit.Context), member.ErrNewLeader) {
			continue
		}
		// One line for each kind of failure is enough for an outage.
		if kind := connect.CodeOf(err).String(); err != nil && ctx.Err() == nil && kind != complaint {
			complaint = kind
			a.log.Warn("no session with the manager; tasks go on, and the agent keeps trying", "manager", visit.Address, "error", err)
		}
		if !sleep.For(ctx, backoff/2+rand.N(backoff/2)) {
			return nil
		}
		backoff = min(backoff*3/2, maxBackoff)
	}
}

// visit holds one session with one manager.
func (a *Agent) visit(ctx context.Context, follower *member.Follower, visit *member.Visit) (welcomed bool, err error) {
	if !a.membership.Joined() {
		if err := a.membership.Join(visit.Context, visit.Address); err != nil {
			return false, err
		}
		// Its managers will now say which of them leads.
		visit.End(member.ErrNewLeader)
		return false, nil
	}
	welcomed, err = a.runSession(follower, visit)
	if _, removed := member.Refusal(err, connect.CodeUnauthenticated, connect.CodePermissionDenied); removed {
		defer follower.Forget()
		return welcomed, a.leave(ctx)
	}
	return welcomed, err
}

// addressFacing returns this machine's address on the route to the manager. It sends nothing.
func addressFacing(ctx context.Context, manager string) string {
	conn, err := (&net.Dialer{Timeout: member.DialTimeout}).DialContext(ctx, "udp", manager)
	if err != nil {
		host, _ := os.Hostname()
		return host
	}
	defer conn.Close()
	return reachable(conn.LocalAddr().(*net.UDPAddr).IP, manager)
}

// reachable prefers the manager's name to loopback. Debian resolves a machine's own name to that, and others still reach it by the name.
func reachable(facing net.IP, manager string) string {
	if host, _, _ := net.SplitHostPort(manager); facing.IsLoopback() && net.ParseIP(host) == nil && host != "localhost" {
		return host
	}
	return facing.String()
}
