package manager

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"google.golang.org/protobuf/proto"

	agentv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1"
	"github.com/heddle-scheduler/heddle/internal/proto/heddle/agent/v1/agentv1connect"
	recordv1 "github.com/heddle-scheduler/heddle/internal/proto/heddle/record/v1"
	"github.com/heddle-scheduler/heddle/internal/record"
	"github.com/heddle-scheduler/heddle/internal/store"
)

// roster is store.Roster, decoded. It does not change.
type roster struct {
	managers []string
	cluster  *recordv1.Cluster
}

func clusterOf(r store.Roster) (*recordv1.Cluster, error) {
	if r.Cluster == nil {
		return nil, nil
	}
	stored := &recordv1.Record{}
	if err := proto.Unmarshal(r.Cluster, stored); err != nil || stored.GetCluster() == nil {
		return nil, fmt.Errorf("%w: the cluster's record cannot be read", record.ErrDamaged)
	}
	return stored.GetCluster(), nil
}

// followRoster keeps track of the other managers. It lets the start go on once one of them leads a cluster.
func (m *Manager) followRoster() error {
	for r := range m.etcd.Rosters(m.ctx) {
		cluster, err := clusterOf(r)
		if err != nil {
			return err
		}
		m.roster.Store(&roster{r.Managers, cluster})
		m.changed.Signal()
		if cluster != nil && slices.Index(r.Managers, m.address) > 0 {
			if err := m.identify(cluster, ""); err != nil {
				return err
			}
			m.settle()
		}
	}
	return nil
}

// Managers returns the address of each manager that runs, with the leader first.
func (m *Manager) Managers() []string {
	managers := m.roster.Load().managers
	switch at := slices.Index(managers, m.address); {
	case m.Leads() && at != 0: // The roster is a moment behind.
		return append([]string{m.address}, slices.DeleteFunc(slices.Clone(managers), func(a string) bool { return a == m.address })...)
	case at < 0:
		return append(slices.Clip(managers), m.address)
	}
	return managers
}

// peers is Managers for nodes and proxies. With an embedded store there is nobody to follow, and they keep the address that works for them.
func (m *Manager) peers() []string {
	if m.etcd.Embedded != nil {
		return nil
	}
	return m.Managers()
}

// leaderOnly turns callers away from a standby, whose tokens and state are stale or missing. It
// also closes their connection, so that the next one is passed on to the leader.
func (m *Manager) leaderOnly(handler http.Handler) http.Handler {
	refusals := connect.NewErrorWriter()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == agentv1connect.LeaderServiceAwaitLeadProcedure || m.Leads() {
			handler.ServeHTTP(w, r)
			return
		}
		if w.Header().Set("Connection", "close"); r.URL.Path == "/"+grpchealth.HealthV1ServiceName+"/Check" {
			handler.ServeHTTP(w, r)
			return
		}
		_ = refusals.Write(w, r, connect.NewError(connect.CodeUnavailable, errors.New("this manager no longer leads; try again")))
	})
}

// leaderService tells nodes and lone proxies when this manager has taken over.
type leaderService struct{ *Manager }

func (m leaderService) AwaitLead(ctx context.Context, request *agentv1.AwaitLeadRequest) (*agentv1.AwaitLeadResponse, error) {
	if peerOf(ctx).Name == "" {
		return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("this needs the certificate of a node or a proxy"))
	}
	for {
		changed := m.changed.Next()
		switch leads, managers := m.Leads(), m.peers(); {
		case leads && (request.Known == nil || !slices.Equal(managers, request.Known.Managers)):
			return &agentv1.AwaitLeadResponse{Managers: managers}, nil
		case !leads && request.Known != nil:
			return nil, connect.NewError(connect.CodeUnavailable, errors.New("this manager no longer leads"))
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
