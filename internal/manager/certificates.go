package manager

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"

	"github.com/heddle-scheduler/heddle/internal/manager/core"
	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1/agentv1connect"
	"github.com/heddle-scheduler/heddle/internal/sleep"
)

const (
	// authorityNotice is how long before the authority's end the manager warns, once a day.
	authorityNotice = 365 * 24 * time.Hour
	// maxRenewals is how many renewals may wait for the loop.
	maxRenewals = 16
)

// certificateService renews the certificates of nodes and lone proxies. Anyone may call it, so requests
// are checked one at a time: strangers can use one core at most, and never get a turn of the loop.
type certificateService struct {
	*Manager
	checking, renewing *semaphore.Weighted
}

func (m *Manager) certificateHandler(options connect.HandlerOption) (string, http.Handler) {
	service := certificateService{m, semaphore.NewWeighted(1), semaphore.NewWeighted(maxRenewals)}
	return agentv1connect.NewCertificateServiceHandler(service, connect.WithReadMaxBytes(maxJoinBytes), options)
}

func (m certificateService) Renew(ctx context.Context, request *agentv1.RenewRequest) (*agentv1.RenewResponse, error) {
	if err := m.checking.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	renewal, err := m.authority.CheckRenewal(request.Certificate, request.Proof)
	if m.checking.Release(1); err != nil {
		// "Unauthenticated" would tell a node to kill its tasks.
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	if err := m.renewing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer m.renewing.Release(1)
	l, peer := m.loop.Load(), core.Peer{Name: renewal.Name, PublicKey: renewal.PublicKey, Proxy: renewal.Proxy, Issued: renewal.Issued}
	// The time of issue is before any removal, so that no later backup takes the certificate for one that it has missed.
	issued, err := do(ctx, l, func(now time.Time) (time.Time, error) {
		l.core.Readmit(now, peer)
		return now, l.core.CheckPeer(peer)
	})
	if err != nil {
		return nil, err
	}
	certificate, err := m.authority.Renew(renewal, issued)
	return &agentv1.RenewResponse{Certificate: certificate}, err
}

// watchAuthority warns of the end of the authority, which nothing renews, until ctx ends.
func watchAuthority(ctx context.Context, log *slog.Logger, expires time.Time) {
	for {
		if time.Until(expires) < authorityNotice {
			log.Warn("the cluster's certificate authority is near or past its end, when all connections fail; start a new cluster and move the nodes to it", "expires", expires)
		}
		if !sleep.For(ctx, 24*time.Hour) {
			return
		}
	}
}
