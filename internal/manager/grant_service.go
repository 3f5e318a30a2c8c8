package manager

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heddle-scheduler/heddle/internal/auth"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
	proxyv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/proxy/v1"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// listedNodes is how many a proxy is told of, from the lightest quarter of a larger cluster.
	listedNodes = 128
	// listPace is the age up to which one look at all nodes serves every proxy.
	listPace = 250 * time.Millisecond
	// sessionPace is the least time between two looks at one session.
	sessionPace = 100 * time.Millisecond
)

// grantService serves the proxies that place revocable work.
type grantService struct {
	*Manager
	lightest *lightest
}

// lightest is the latest look at the nodes.
type lightest struct {
	mu    sync.Mutex
	at    time.Time
	nodes []*proxyv1.Candidate
}

func (m grantService) IssueGrant(ctx context.Context, request *proxyv1.IssueGrantRequest) (*proxyv1.IssueGrantResponse, error) {
	l := m.loop.Load()
	grant, err := do(ctx, l, func(now time.Time) (*proxyv1.Grant, error) { return l.core.IssueGrant(now, l.peer(ctx, now), request) })
	if err != nil {
		return nil, err
	}
	content, err := proto.Marshal(grant)
	if err != nil {
		return nil, err
	}
	signature, err := m.authority.SignGrant(content)
	// Renewing early leaves most of a grant's life for an outage.
	return &proxyv1.IssueGrantResponse{Grant: &proxyv1.SignedGrant{Content: content, Signature: signature}, RenewAfter: durationpb.New(m.config.Core.GrantLife / 6)}, err
}

func (m grantService) ListNames(ctx context.Context, request *proxyv1.ListNamesRequest) (*proxyv1.ListNamesResponse, error) {
	l, page := m.loop.Load(), &proxyv1.ListNamesResponse{}
	names, err := do(ctx, l, func(now time.Time) (names []string, err error) {
		names, page.More, err = l.core.ListNames(now, l.peer(ctx, now), request)
		return names, err
	})
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		digest := auth.DigestOfName(name)
		page.Digests = append(page.Digests, digest[:]...)
	}
	return page, nil
}

func (m grantService) ShowAsks(ctx context.Context, request *proxyv1.ShowAsksRequest) (*proxyv1.ShowAsksResponse, error) {
	l := m.loop.Load()
	return do(ctx, l, func(now time.Time) (*proxyv1.ShowAsksResponse, error) {
		return &proxyv1.ShowAsksResponse{}, l.core.ShowAsks(now, l.peer(ctx, now), request)
	})
}

func (m grantService) WatchSession(ctx context.Context, request *proxyv1.WatchSessionRequest, stream *connect.ServerStream[proxyv1.WatchSessionResponse]) error {
	l := m.loop.Load()
	w := &waiter{loop: l}
	defer w.stop(ctx)
	for sent := (*proxyv1.WatchSessionResponse)(nil); ; {
		state, err := do(ctx, l, func(now time.Time) (*proxyv1.WatchSessionResponse, error) {
			w.leave()
			state, err := l.core.WatchSession(now, l.peer(ctx, now), request)
			if err == nil {
				w.join(core.Topic{Job: request.Applicant.Session.Job})
			}
			return state, err
		})
		if err == nil && !proto.Equal(state, sent) {
			sent, err = state, stream.Send(state)
		}
		if err != nil {
			return err
		}
		w.sleep(ctx, time.Time{}, time.Now().Add(time.Hour))
		// A busy job changes with every commit.
		sleep.For(ctx, sessionPace)
	}
}

func (m grantService) WatchNodes(ctx context.Context, _ *proxyv1.WatchNodesRequest, stream *connect.ServerStream[proxyv1.WatchNodesResponse]) error {
	l, seed := m.loop.Load(), maphash.MakeSeed()
	var sent *proxyv1.WatchNodesResponse
	// The first list must not lack a node that has just joined, since asks go to the manager while it is empty.
	for maxAge := time.Duration(0); ; maxAge = listPace {
		if _, err := do(ctx, l, func(now time.Time) (any, error) { return nil, l.core.CheckPeer(l.peer(ctx, now)) }); err != nil {
			return err
		}
		nodes, err := m.lightest.look(ctx, l, maxAge)
		if err != nil {
			return err
		}
		if list := (&proxyv1.WatchNodesResponse{Nodes: sample(nodes, seed)}); !proto.Equal(list, sent) {
			if err := stream.Send(list); err != nil {
				return err
			}
			sent = list
		}
		sleep.For(ctx, listPace)
	}
}

func (g *lightest) look(ctx context.Context, l *loop, maxAge time.Duration) ([]*proxyv1.Candidate, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.at) < maxAge || len(g.nodes) >= listedNodes && time.Since(g.at) < listPace {
		return g.nodes, nil
	}
	all, err := do(ctx, l, func(time.Time) ([]*proxyv1.Candidate, error) { return l.core.Candidates(), nil })
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(all, func(a, b *proxyv1.Candidate) int {
		return cmp.Or(cmp.Compare(a.Queued, b.Queued), cmp.Compare(b.Room.Cpu, a.Room.Cpu))
	})
	g.at, g.nodes = time.Now(), all[:min(len(all), max(len(all)/4, listedNodes), 16*listedNodes)]
	return g.nodes, nil
}

// sample gives each proxy other nodes, and the same ones for as long as they stay light.
func sample(nodes []*proxyv1.Candidate, seed maphash.Seed) []*proxyv1.Candidate {
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b *proxyv1.Candidate) int {
		return cmp.Compare(maphash.String(seed, a.Name), maphash.String(seed, b.Name))
	})
	return nodes[:min(len(nodes), listedNodes)]
}
