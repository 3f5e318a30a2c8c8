package proxy

import (
	"context"
	"fmt"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/singleflight"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/member"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
	"github.com/heddle-scheduler/heddle/internal/trace"
)

// attempt holds the manager's token for one attempt. It is renewed only for one that calls, so idle tasks cost nothing.
type attempt struct {
	who auth.Attempt
	// until is when the last known token of the proxy's expires. The proxy's mu guards it.
	until time.Time
	// span is the attempt's, from its latest swap. The proxy's mu guards it too.
	span    trace.Context
	renewal singleflight.Group

	mu               sync.Mutex
	token            string
	renewAt, expires time.Time
	// ended is the manager's word that the attempt is over, which is final.
	ended error
}

func attemptOf(key *agentv1.AttemptKey, node string) auth.Attempt {
	return auth.Attempt{Incarnation: key.GetIncarnation(), Job: key.GetJob(), Rank: key.GetRank(), Number: key.GetAttempt(), Node: node}
}

func keyOf(who auth.Attempt) *agentv1.AttemptKey {
	return &agentv1.AttemptKey{Incarnation: who.Incarnation, Job: who.Job, Rank: who.Rank, Attempt: who.Number}
}

// Swap takes the manager's tokens for a node's attempts, and returns the proxy's own.
func (p *Proxy) Swap(node string, request *proxyv1.SwapTokensRequest) (*proxyv1.SwapTokensResponse, error) {
	p.mu.Lock()
	for _, key := range request.Ended {
		p.release(attemptOf(key, node))
	}
	p.mu.Unlock()
	response, now := &proxyv1.SwapTokensResponse{}, time.Now()
	expires, refresh := p.keys.expiry(now), durationpb.New(p.settings.TokenLife/3)
	for _, swap := range request.Swaps {
		key, err := p.keys.signer(now)
		if err != nil {
			return nil, err
		}
		who := attemptOf(swap.Key, node)
		token, err := auth.SignAttempt(key, who, expires)
		if err != nil {
			return nil, fmt.Errorf("signing a token for job %s: %w", who.Job, err)
		}
		response.Tokens = append(response.Tokens, &proxyv1.TaskToken{Token: token, RefreshAfter: refresh})
		p.mu.Lock()
		a := p.attempt(who, expires)
		a.span = trace.Parse(swap.Traceparent)
		if j := p.jobs[jobID(who)]; j != nil && j.lost != nil {
			p.fail(j, who)
		}
		p.mu.Unlock()
		if swap.Token != "" {
			a.hold(swap.Token, swap.ExpiresAt.AsTime())
		}
	}
	return response, nil
}

// attempt finds or adds an attempt, and keeps it at least until then. The caller holds mu.
func (p *Proxy) attempt(who auth.Attempt, until time.Time) *attempt {
	a := p.attempts[who]
	if a == nil {
		a = &attempt{who: who}
		p.attempts[who] = a
		sleep.Wake(p.occupied)
	}
	if until.After(a.until) {
		a.until = until
	}
	return a
}

func (a *attempt) hold(token string, expires time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.token, a.expires, a.renewAt = token, expires, time.Now().Add(time.Until(expires)/2)
}

// managerToken returns a token of the manager's, other than one that was just refused.
// From half its life on it is renewed beside the calls, which wait only if there is none to use.
func (p *Proxy) managerToken(ctx context.Context, a *attempt, refused string) (string, error) {
	now := time.Now()
	a.mu.Lock()
	token, ended := a.token, a.ended
	usable := token != refused && now.Before(a.expires)
	aging := usable && now.After(a.renewAt)
	if aging {
		a.renewAt = now.Add(retryDelay)
	}
	a.mu.Unlock()
	if ended != nil {
		return "", relay(ended)
	}
	if usable && !aging {
		return token, nil
	}
	renewed := a.renewal.DoChan("", func() (any, error) { return p.renew(a) })
	if usable {
		return token, nil
	}
	select {
	case result := <-renewed:
		if result.Err != nil {
			return "", relay(result.Err)
		}
		return result.Val.(string), nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// renew asks by the proxy's own identity, so it works however old the last token is.
func (p *Proxy) renew(a *attempt) (string, error) {
	ctx, cancel := context.WithTimeout(p.life, member.AnswerTimeout)
	defer cancel()
	response, err := p.manager.RenewToken(ctx, &proxyv1.RenewTokenRequest{Key: keyOf(a.who), Node: a.who.Node})
	if _, over := member.Refusal(err, connect.CodeAborted); over {
		a.mu.Lock()
		a.ended = err
		a.mu.Unlock()
	}
	if err != nil {
		return "", err
	}
	a.hold(response.Token, response.ExpiresAt.AsTime())
	return response.Token, nil
}

// keepSwept drops what no agent has said has ended. With nothing held, it sets no timer.
func (p *Proxy) keepSwept() {
	for sleep.Until(p.life, p.occupied) && sleep.For(p.life, p.settings.TokenLife) {
		for _, a := range p.sweep(time.Now()) {
			if _, err := p.renew(a); isGone(err) {
				p.mu.Lock()
				p.release(a.who)
				p.mu.Unlock()
			}
		}
	}
}

// sweep drops the attempts whose tokens have run out. It keeps and returns those on
// which a job's state depends, since their agent may only be down.
func (p *Proxy) sweep(now time.Time) (doubtful []*attempt) {
	p.keys.forgetExpired(now)
	p.mu.Lock()
	defer p.mu.Unlock()
	for who, a := range p.attempts {
		switch j := p.jobs[jobID(who)]; {
		case now.Before(a.until):
		case j != nil && j.callers[who]:
			doubtful = append(doubtful, a)
		default:
			p.release(who)
		}
	}
	for _, j := range p.jobs {
		if j.deserted() {
			p.drop(j)
		}
	}
	if len(p.attempts) > 0 {
		sleep.Wake(p.occupied)
	}
	return doubtful
}
