package manager

import (
	"context"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/jobspec"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
)

// nodeService serves heddle.v1.NodeService.
type nodeService struct{ *Manager }

func (m nodeService) ListNodes(ctx context.Context, request *heddlev1.ListNodesRequest) (*heddlev1.ListNodesResponse, error) {
	return asUser(ctx, m.loop.Load(), func(c *core.Core, _ time.Time, _ *core.User) (*heddlev1.ListNodesResponse, error) {
		return c.ListNodes(request), nil
	})
}

func (m nodeService) WatchNode(ctx context.Context, request *heddlev1.WatchNodeRequest, stream *connect.ServerStream[heddlev1.WatchNodeResponse]) error {
	return follow(ctx, m.loop.Load(), stream, func(c *core.Core, _ *core.User) (*heddlev1.WatchNodeResponse, next, error) {
		node, err := c.GetNode(request.Name)
		return &heddlev1.WatchNodeResponse{Node: node}, next{topic: core.Topic{Node: request.Name}}, err
	})
}

func (m nodeService) DrainNode(ctx context.Context, request *heddlev1.DrainNodeRequest) (*heddlev1.DrainNodeResponse, error) {
	node, err := asUser(ctx, m.loop.Load(), func(c *core.Core, now time.Time, caller *core.User) (*heddlev1.Node, error) {
		return c.Drain(now, caller, request)
	})
	return &heddlev1.DrainNodeResponse{Node: node}, err
}

func (m nodeService) ResumeNode(ctx context.Context, request *heddlev1.ResumeNodeRequest) (*heddlev1.ResumeNodeResponse, error) {
	node, err := asUser(ctx, m.loop.Load(), func(c *core.Core, _ time.Time, caller *core.User) (*heddlev1.Node, error) {
		return c.Resume(caller, request.Name)
	})
	return &heddlev1.ResumeNodeResponse{Node: node}, err
}

func (m nodeService) RemoveNode(ctx context.Context, request *heddlev1.RemoveNodeRequest) (*heddlev1.RemoveNodeResponse, error) {
	return revoking(ctx, m.Manager, func(c *core.Core, now time.Time, caller *core.User) (*heddlev1.RemoveNodeResponse, error) {
		return &heddlev1.RemoveNodeResponse{}, c.RemoveNode(now, caller, request)
	})
}

func (m nodeService) CreateJoinToken(ctx context.Context, request *heddlev1.CreateJoinTokenRequest) (*heddlev1.CreateJoinTokenResponse, error) {
	create := func(c *core.Core, now time.Time, caller *core.User) (*heddlev1.CreateJoinTokenResponse, error) {
		if err := core.RequireAdmin(caller, "make a join token"); err != nil {
			return nil, err
		}
		if err := jobspec.CheckDuration("the token's life", request.Ttl); err != nil {
			return nil, connect.NewError(connect.CodeInvalidArgument, err)
		}
		expires := now.Add(joinTokenLife)
		if request.Ttl != nil {
			expires = now.Add(request.Ttl.AsDuration())
		}
		if request.RevokeAll {
			c.RevokeJoinTokens(now)
		}
		return &heddlev1.CreateJoinTokenResponse{Token: m.joinToken(m.Managers(), c.IssueJoinToken(now), expires), ExpiresAt: timestamppb.New(expires)}, nil
	}
	if request.RevokeAll {
		return revoking(ctx, m.Manager, create)
	}
	return asUser(ctx, m.loop.Load(), create)
}
