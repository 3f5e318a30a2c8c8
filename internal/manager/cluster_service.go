package manager

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/internal/manager/core"
	"github.com/heddle-scheduler/heddle/internal/version"
)

// clusterService serves heddle.v1.ClusterService.
type clusterService struct{ *Manager }

func (m clusterService) GetCluster(ctx context.Context, _ *heddlev1.GetClusterRequest) (*heddlev1.GetClusterResponse, error) {
	return asUser(ctx, m.loop.Load(), func(_ *core.Core, now time.Time, caller *core.User) (*heddlev1.GetClusterResponse, error) {
		return &heddlev1.GetClusterResponse{
			Name: m.cluster.Name, Incarnation: m.cluster.Incarnation, Version: version.String(), Caller: core.UserView(caller),
			Managers: m.Managers(), Leader: m.address, Time: timestamppb.New(now),
		}, nil
	})
}
