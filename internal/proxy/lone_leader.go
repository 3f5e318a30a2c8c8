package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"sync"

	"connectrpc.com/connect"

	"github.com/heddle-scheduler/heddle/internal/member"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1/agentv1connect"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

// follow keeps a lone proxy's line on the leader, and its certificate and its list of managers current, until it closes.
func (p *Proxy) follow(m *member.Membership, identity *tls.Config) {
	follower := member.NewFollower(p.life, m)
	aimed := ""
	if len(m.Identity.Managers) == 1 {
		aimed = m.Identity.Managers[0]
	}
	for p.life.Err() == nil {
		visit := follower.Next(identity)
		if visit.Address != aimed {
			aimed = visit.Address
			p.line.Aim(identity, aimed)
		}
		var renewing sync.WaitGroup
		if m.Revive(visit.Context, aimed) == nil {
			renewing.Go(func() { m.KeepRenewed(visit.Context, aimed) })
			stay(visit, follower, identity)
		}
		visit.End(nil)
		renewing.Wait()
		if !errors.Is(context.Cause(visit.Context), member.ErrNewLeader) {
			sleep.For(p.life, retryDelay)
		}
	}
}

// stay returns when the manager no longer leads, or cannot be reached.
func stay(visit *member.Visit, follower *member.Follower, identity *tls.Config) {
	client := visit.Client
	if client == nil {
		client = member.NewClient(visit.Context, identity)
	}
	leader := agentv1connect.NewLeaderServiceClient(client, "https://"+visit.Address, connect.WithAcceptCompression("gzip", nil, nil))
	for request := (&agentv1.AwaitLeadRequest{}); ; {
		answer, err := leader.AwaitLead(visit.Context, request)
		if err != nil {
			return
		}
		request = &agentv1.AwaitLeadRequest{Known: answer}
		follower.Learn(answer.Managers)
	}
}
